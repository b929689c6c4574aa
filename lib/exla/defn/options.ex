defmodule EXLA.Defn.Options do
  @moduledoc false
  # The compiler's options, checked. Nx and its libraries pass others too, which are ignored.

  import EXLA.Settings, only: [refuse: 3]

  alias EXLA.{Client, Executable, Ignored, Placement}
  alias EXLA.Client.Plugin

  @enforce_keys [:client, :device_id, :target]
  defstruct @enforce_keys ++
              [
                precision: :default,
                cache: true,
                hooks: %{},
                lazy_transfers: :opt_in,
                xla_options: [],
                debug: false,
                debug_nans: false,
                profile: false,
                self_contained: false,
                disabled_passes: [],
                observe: nil,
                mesh: nil,
                input_shardings: nil,
                quantized: %{},
                other_keys: []
              ]

  @known ~w(client device_id precision cache hooks lazy_transfers xla_options debug
            debug_nans disabled_passes weights mesh input_shardings)a

  # These are read elsewhere, or are Nx's own.
  @passed_by ~w(client device_id mesh input_shardings compiler on_conflict)a

  @type t :: %__MODULE__{
          client: Client.t(),
          device_id: Client.device_id(),
          target: EXLA.Target.t(),
          precision: :default | :high | :highest,
          cache: boolean() | Path.t(),
          hooks: %{atom() => function()},
          lazy_transfers: :always | :never | :opt_in,
          xla_options: keyword(),
          debug: boolean(),
          debug_nans: boolean(),
          profile: boolean(),
          self_contained: boolean(),
          disabled_passes: [atom()],
          observe: EXLA.Passes.observer() | nil,
          mesh: Nx.Mesh.t() | nil,
          input_shardings: [EXLA.StableHLO.Sharding.t()] | nil,
          quantized: %{non_neg_integer() => EXLA.Panels.t()},
          other_keys: [atom()]
        }

  @spec new!(keyword()) :: t()
  def new!(opts) do
    {client, device_id} = Placement.from_options!(opts)

    if Keyword.get(opts, :input_shardings) && !Keyword.get(opts, :mesh),
      do:
        raise(
          ArgumentError,
          "input sharding configuration provided but no device mesh was provided"
        )

    case List.foldr(opts, defaults!(client, device_id), &put!/2) do
      %{other_keys: []} = options -> options
      options -> tap(options, &Ignored.misspelt(&1.other_keys, @known, "of the compiler"))
    end
  end

  @doc "The options of the configuration alone, which eager operations have."
  @spec defaults!(Client.t(), Client.device_id()) :: t()
  def defaults!(client, device_id) do
    %__MODULE__{
      client: client,
      device_id: device_id,
      target: client.target,
      disabled_passes: Executable.Options.disabled_passes!(nil)
    }
  end

  @doc "The part of the options that a compiled program depends on."
  @spec key(t()) :: term()
  def key(%__MODULE__{
        client: %{ref: client, plugin: plugin},
        device_id: device_id,
        target: %{weights: weights, thresholds: thresholds},
        precision: precision,
        lazy_transfers: transfers,
        xla_options: flags,
        hooks: hooks,
        mesh: mesh,
        input_shardings: shardings,
        disabled_passes: passes,
        debug_nans: nans?
      }) do
    {client, Plugin.model(plugin, device_id), precision, transfers, flags, hook_names(hooks),
     mesh, shardings, passes, weights, thresholds, nans?}
  end

  defp hook_names(none) when none == %{}, do: []
  defp hook_names(hooks), do: Enum.sort(for {name, fun} <- hooks, fun, do: name)

  defp put!({key, _value}, options) when key in @passed_by, do: options

  defp put!({:precision, level}, options) when level in [:default, :high, :highest],
    do: %{options | precision: level}

  defp put!({:cache, cache}, options) when is_boolean(cache) or is_binary(cache),
    do: %{options | cache: cache}

  defp put!({:hooks, hooks}, options) when is_map(hooks) and not is_struct(hooks),
    do: %{options | hooks: hooks}

  defp put!({:xla_options, flags}, options), do: %{options | xla_options: flags}

  defp put!({key, on?}, options) when key in [:debug, :debug_nans] and is_boolean(on?),
    do: %{options | key => on?}

  defp put!({:lazy_transfers, mode}, options) when mode in [:always, :never, :opt_in],
    do: %{options | lazy_transfers: mode}

  defp put!({_key, nil}, options), do: options

  defp put!({:disabled_passes, passes}, options),
    do: %{options | disabled_passes: Executable.Options.disabled_passes!(passes)}

  defp put!({:weights, form}, options) do
    forms = [:exact | Enum.map(EXLA.NIF.weight_formats(), &String.to_atom/1)]

    if form in forms,
      do: put_in(options.target.weights, form),
      else: refuse(:weights, "one of #{inspect(forms)}", form)
  end

  defp put!({:thresholds, level}, options) when level in [:tuned, :lowered],
    do: put_in(options.target.thresholds, level)

  defp put!({:observe, fun}, options) when is_function(fun, 2), do: %{options | observe: fun}

  defp put!({:thresholds, other}, _), do: refuse(:thresholds, ":tuned or :lowered", other)
  defp put!({:observe, other}, _), do: refuse(:observe, "a function of two arguments", other)

  defp put!({key, other}, _) when key in [:debug, :debug_nans],
    do: refuse(key, "a boolean", other)

  defp put!({:precision, other}, _),
    do: refuse("precision configuration", "one of :default, :high, or :highest", other)

  defp put!({:cache, other}, _), do: refuse(:cache, "a boolean or a path", other)
  defp put!({:hooks, other}, _), do: refuse(:hooks, "a map", other)

  defp put!({:lazy_transfers, other}, _),
    do: refuse(:lazy_transfers, ":always, :never or :opt_in", other)

  defp put!({key, _value}, options) when is_atom(key),
    do: %{options | other_keys: [key | options.other_keys]}

  defp put!(other, _options), do: refuse("the options", "a keyword list", other)
end

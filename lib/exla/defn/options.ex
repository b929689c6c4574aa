defmodule EXLA.Defn.Options do
  @moduledoc false
  # The compiler's options, checked. Nx and its libraries pass others too, which are ignored.

  alias EXLA.{Client, Executable, Ignored, Placement}
  alias EXLA.Defn.CallbackErrors

  @enforce_keys [:client, :device_id, :target]
  defstruct @enforce_keys ++
              [
                precision: :default,
                cache: true,
                hooks: %{},
                callback_errors: nil,
                lazy_transfers: :opt_in,
                xla_options: [],
                debug: false,
                debug_nans: false,
                profile: false,
                disabled_passes: [],
                float_to_integer: :wrap,
                mesh: nil,
                input_shardings: nil,
                other_keys: []
              ]

  @known ~w(client device_id precision cache hooks callback_errors lazy_transfers xla_options debug
            debug_nans disabled_passes float_to_integer weights mesh input_shardings)a

  @type t :: %__MODULE__{
          client: Client.t(),
          device_id: Client.device_id(),
          target: EXLA.Target.t(),
          precision: :default | :high | :highest,
          cache: boolean() | Path.t(),
          hooks: %{atom() => function()},
          callback_errors: CallbackErrors.mode() | nil,
          lazy_transfers: :always | :never | :opt_in,
          xla_options: keyword(),
          debug: boolean(),
          debug_nans: boolean(),
          profile: boolean(),
          disabled_passes: [atom()],
          float_to_integer: :wrap | :saturate,
          mesh: Nx.Mesh.t() | nil,
          input_shardings: [EXLA.StableHLO.Sharding.t()] | nil,
          other_keys: [term()]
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

    List.foldr(opts, defaults!(client, device_id), &put!/2)
  end

  @doc "The options of the configuration alone, which eager operations have."
  @spec defaults!(Client.t(), Client.device_id()) :: t()
  def defaults!(client, device_id) do
    {disabled_passes, float_to_integer} = configured!()

    %__MODULE__{
      client: client,
      device_id: device_id,
      target: client.target,
      disabled_passes: disabled_passes,
      float_to_integer: float_to_integer
    }
  end

  @doc "The part of the configuration that a compiled program depends on."
  @spec configured!() :: {disabled_passes :: [atom()], :wrap | :saturate}
  def configured! do
    {Executable.Options.disabled_passes!(nil), float_to_integer!()}
  end

  @spec float_to_integer!() :: :wrap | :saturate
  def float_to_integer!,
    do: float_to_integer!(:application.get_env(:exla, :float_to_integer, :wrap))

  @doc "Warns of the options that look like ours."
  @spec warn(t()) :: :ok
  def warn(%__MODULE__{other_keys: keys}), do: Ignored.misspelt(keys, @known, "of the compiler")

  @doc "The part of the options that a compiled program depends on."
  @spec key(t()) :: term()
  def key(%__MODULE__{
        client: %{ref: client},
        target: %{weights: weights},
        precision: precision,
        lazy_transfers: transfers,
        xla_options: flags,
        hooks: hooks,
        mesh: mesh,
        input_shardings: shardings,
        disabled_passes: passes,
        float_to_integer: conversion,
        debug_nans: nans?
      }) do
    {client, precision, transfers, flags, hook_names(hooks), mesh, shardings, passes, conversion,
     weights, nans?}
  end

  defp hook_names(none) when none == %{}, do: []
  defp hook_names(hooks), do: Enum.sort(for {name, fun} <- hooks, fun, do: name)

  defp put!({:precision, level}, options) when level in [:default, :high, :highest],
    do: %{options | precision: level}

  defp put!({:cache, cache}, options) when is_boolean(cache) or is_binary(cache),
    do: %{options | cache: cache}

  defp put!({:hooks, hooks}, options) when is_map(hooks) and not is_struct(hooks),
    do: %{options | hooks: hooks}

  defp put!({:xla_options, flags}, options), do: %{options | xla_options: flags}
  defp put!({:debug, debug?}, options), do: %{options | debug: !!debug?}

  defp put!({:debug_nans, check?}, options), do: %{options | debug_nans: !!check?}

  defp put!({:lazy_transfers, mode}, options) when mode in [:always, :never, :opt_in],
    do: %{options | lazy_transfers: mode}

  defp put!({_key, nil}, options), do: options

  defp put!({:disabled_passes, passes}, options),
    do: %{options | disabled_passes: Executable.Options.disabled_passes!(passes)}

  defp put!({:callback_errors, mode}, options),
    do: %{options | callback_errors: CallbackErrors.mode!(mode)}

  defp put!({:float_to_integer, mode}, options),
    do: %{options | float_to_integer: float_to_integer!(mode)}

  defp put!({:weights, form}, options) when form in [:exact, :bf16, :int8],
    do: put_in(options.target.weights, form)

  defp put!({:weights, other}, options) do
    Ignored.invalid(:weights, ":exact, :bf16 or :int8", other)
    options
  end

  defp put!({:precision, other}, _),
    do: refuse("precision configuration to be one of :default, :high, or :highest", other)

  defp put!({:cache, other}, _), do: refuse(":cache to be a boolean or a path", other)
  defp put!({:hooks, other}, _), do: refuse(":hooks to be a map", other)

  defp put!({:lazy_transfers, other}, _),
    do: refuse(":lazy_transfers to be :always, :never or :opt_in", other)

  defp put!({key, _value}, options), do: %{options | other_keys: [key | options.other_keys]}
  defp put!(_no_pair, options), do: options

  defp float_to_integer!(mode) when mode in [:wrap, :saturate], do: mode
  defp float_to_integer!(other), do: refuse(":float_to_integer to be :wrap or :saturate", other)

  @spec refuse(String.t(), term()) :: no_return()
  defp refuse(expected, found),
    do: raise(ArgumentError, "expected #{expected}, got: #{inspect(found)}")
end

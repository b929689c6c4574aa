defmodule EXLA.Client.Config do
  @moduledoc false
  # The clients of the application environment, with their options checked and defaults filled in.

  alias EXLA.Client.Platform
  alias EXLA.{Ignored, Settings}

  @built_in [:cuda, :rocm, :tpu, :host]

  @known ~w(platform plugin_path device_type default_device_id device_count memory_fraction
            preallocate automatic_transfers max_inflight memory_limit
            packed_limit feed_capacity lanes threads async)a

  @spec clients() :: keyword(keyword())
  def clients do
    defaults = for name <- @built_in, do: {name, [platform: name]}
    configured = Application.get_env(:exla, :clients, [])

    unless Keyword.keyword?(configured) and Enum.all?(configured, &Keyword.keyword?(elem(&1, 1))) do
      raise ArgumentError,
            "expected :clients to pair names with keyword lists, got: #{inspect(configured)}"
    end

    Keyword.merge(defaults, configured, fn _name, ours, theirs -> Keyword.merge(ours, theirs) end)
  end

  @spec preferred() :: [atom()]
  def preferred do
    with other when not is_list(other) <-
           Application.get_env(:exla, :preferred_clients, @built_in),
         do: Settings.refuse(:preferred_clients, "a list of names", other)
  end

  @spec options!(term()) :: keyword()
  def options!(name) do
    case List.keyfind(clients(), name, 0) do
      {^name, options} ->
        options |> with_defaults() |> Enum.map(&check!/1) |> check_threads!()

      nil ->
        raise ArgumentError,
              "could not find EXLA client named #{inspect(name)}, " <>
                "the configured clients are: #{inspect(Keyword.keys(clients()))}"
    end
  end

  @doc "Warns of the unknown options of a client."
  @spec warn(atom()) :: :ok
  def warn(name) do
    keys = Keyword.keys(Keyword.fetch!(clients(), name))
    Ignored.unknown(keys, @known, "of the client #{inspect(name)}")
  end

  defp check_threads!(options) do
    if options[:threads] && options[:platform] != :host,
      do: Settings.refuse(:threads, "given only on the host", options[:threads]),
      else: options
  end

  defp with_defaults(options) do
    platform = options[:platform] || :host

    [default_device_id: 0, memory_fraction: 0.9, preallocate: true]
    |> Keyword.merge(
      max_inflight: :infinity,
      memory_limit: :infinity,
      feed_capacity: 64 * 1024 * 1024
    )
    |> Keyword.put(:automatic_transfers, EXLA.Target.new(platform).host_memory?)
    |> Keyword.merge(options)
    |> Keyword.put(:platform, platform)
  end

  defp check!({:platform, platform} = option) do
    unless platform in Platform.names() do
      raise ArgumentError,
            "unknown EXLA platform #{inspect(platform)}, expected one of: #{inspect(Platform.names())}"
    end

    option
  end

  defp check!({key, value} = option) do
    if expected = complaint(key, value), do: Settings.refuse(key, expected, value), else: option
  end

  defp complaint(:memory_fraction, value) when not is_number(value) or value <= 0 or value > 100,
    do: "a positive fraction"

  defp complaint(key, value)
       when key in [:preallocate, :automatic_transfers, :async] and not is_boolean(value),
       do: "a boolean"

  defp complaint(key, :infinity) when key in [:max_inflight, :memory_limit], do: nil

  defp complaint(key, value)
       when key in [:max_inflight, :memory_limit, :feed_capacity] and
              value not in 1..0xFFFF_FFFF_FFFF,
       do: "a positive integer"

  defp complaint(:packed_limit, value)
       when value != :infinity and value not in 0..0xFFFF_FFFF_FFFF,
       do: "a number of bytes or :infinity"

  defp complaint(:threads, value) when value not in 1..1024, do: "between 1 and 1024"
  defp complaint(:lanes, value) when value not in 1..256, do: "between 1 and 256"
  defp complaint(:plugin_path, value) when not is_binary(value), do: "a path"
  defp complaint(_key, _value), do: nil
end

defmodule EXLA.Executable.Options do
  @moduledoc false
  # The options of a compilation, checked, and named as the executable's fields are.

  alias EXLA.{Client, NIF}

  @type t :: %{
          device_id: Client.device_id() | -1,
          num_replicas: pos_integer(),
          num_partitions: pos_integer(),
          xla_options: NIF.pairs(),
          disabled_passes: [atom()]
        }

  @spec names() :: [atom()]
  def names, do: [:device_id, :num_replicas, :num_partitions, :xla_options, :disabled_passes]

  @spec check!(Client.t(), keyword()) :: t()
  def check!(client, opts) do
    opts =
      Keyword.validate!(opts, [
        :device_id,
        :disabled_passes,
        num_replicas: 1,
        num_partitions: 1,
        xla_options: []
      ])

    replicas = count!(opts, :num_replicas, client)
    partitions = count!(opts, :num_partitions, client)

    device_id =
      case {replicas * partitions, opts[:device_id]} do
        {1, id} -> Client.check_device!(client, id || client.default_device_id)
        {_several, id} when id in [nil, -1] -> -1
        _ -> raise ArgumentError, "a program on several devices takes no :device_id"
      end

    %{
      device_id: device_id,
      num_replicas: replicas,
      num_partitions: partitions,
      xla_options: xla_options!(opts[:xla_options]),
      disabled_passes: disabled_passes!(opts[:disabled_passes])
    }
  end

  @doc "The option's value, or without one that of the configuration."
  @spec disabled_passes!(term()) :: [atom()]
  def disabled_passes!(option) do
    case option || :application.get_env(:exla, :disabled_passes, []) do
      [] ->
        []

      passes ->
        unless is_list(passes) and Enum.all?(passes, &is_atom/1) do
          raise ArgumentError,
                "expected :disabled_passes to be a list of atoms, got: #{inspect(passes)}"
        end

        :lists.usort(passes)
    end
  end

  defp count!(opts, key, %Client{device_count: devices}) when is_integer(devices) do
    with count when count not in 1..devices//1 <- opts[key] do
      raise ArgumentError,
            "expected #{inspect(key)} to be between 1 and the client's " <>
              "#{devices} device(s), got: #{inspect(count)}"
    end
  end

  @spec xla_options!(term()) :: NIF.pairs()
  def xla_options!(options)
      when is_list(options) or (is_map(options) and not is_struct(options)) do
    options |> Map.new(&xla_option!/1) |> Enum.sort()
  end

  def xla_options!(other), do: refuse(other)

  defp xla_option!({name, value})
       when (is_atom(name) or is_binary(name)) and
              (is_boolean(value) or is_number(value) or is_binary(value)),
       do: {to_string(name), value}

  defp xla_option!(other), do: refuse(other)

  @spec refuse(term()) :: no_return()
  defp refuse(other) do
    raise ArgumentError,
          "expected :xla_options to pair names with booleans, numbers or strings, " <>
            "got: #{inspect(other)}"
  end
end

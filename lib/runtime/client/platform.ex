defmodule EXLA.Client.Platform do
  @moduledoc false
  # Which plugin a platform loads, and which options that plugin is given.

  alias EXLA.NIF

  # Each takes several of the CPU plugin's devices, and that starts two threads for every one.
  @max_host_devices 128

  @spec names() :: [EXLA.Client.platform()]
  def names, do: [:host, :cuda, :rocm, :tpu, :pjrt_plugin]

  @spec connect!(keyword()) :: reference()
  def connect!(options) do
    platform = options[:platform]
    host_devices = if platform == :host, do: host_device_count!(options)
    max_inflight = with :infinity <- options[:max_inflight], do: nil

    NIF.client_create(
      plugin!(options),
      {host_devices, plugin_options(platform, options), options[:lanes], max_inflight,
       options[:feed_capacity]}
    )
  end

  @doc "How many devices a client with these options would have, reserving no memory on them."
  @spec count_devices(keyword()) :: non_neg_integer()
  def count_devices(options) do
    cond do
      options[:platform] == :host -> host_device_count!(options)
      options[:plugin_path] -> probe(Keyword.put(options, :preallocate, false))
      true -> 0
    end
  end

  defp probe(options) do
    options |> connect!() |> NIF.client_devices() |> length()
  rescue
    RuntimeError -> 0
  end

  @spec plugin!(keyword()) :: Path.t()
  def plugin!(options) do
    case {options[:platform], options[:plugin_path], options[:device_type]} do
      {:pjrt_plugin, path, type} when is_nil(path) or is_nil(type) ->
        raise ArgumentError, "the :pjrt_plugin platform needs both :plugin_path and :device_type"

      {:host, nil, _type} ->
        Application.app_dir(:exla, "priv/host_plugin.so")

      {platform, nil, _type} ->
        raise "there is no PJRT plugin for #{inspect(platform)}: set the client's :plugin_path"

      {_platform, path, _type} ->
        Path.expand(path)
    end
  end

  defp plugin_options(gpu, options) when gpu in [:cuda, :rocm] do
    [
      {"allocator", "bfc"},
      {"memory_fraction", options[:memory_fraction] / 1},
      {"preallocate", options[:preallocate]}
    ]
  end

  defp plugin_options(_platform, _options), do: []

  defp host_device_count!(options) do
    count = Keyword.get_lazy(options, :device_count, &device_count_flag/0)

    unless count in 1..@max_host_devices do
      raise ArgumentError,
            "expected the host's :device_count to be between 1 and #{@max_host_devices}, " <>
              "got: #{inspect(count)}"
    end

    count
  end

  defp device_count_flag do
    flags = System.get_env("XLA_FLAGS", "")

    case Regex.scan(~r/--xla_force_host_platform_device_count=(\d+)/, flags) do
      [] -> 1
      matches -> matches |> List.last() |> List.last() |> String.to_integer()
    end
  end
end

defmodule EXLA.Client.Platform do
  @moduledoc false
  # Which plugin a platform loads, and which options that plugin is given.

  alias EXLA.Client.{Cuda, Flags, Machine}
  alias EXLA.NIF

  # Each takes several of the CPU plugin's devices, and that starts two threads for every one.
  @max_host_devices 128

  # Nothing else would keep the caller of an asynchronous client from running ahead without end.
  @most_unfinished 32

  # Where each plugin lies in its wheel, and the XLA_TARGET that installs it.
  @accelerators %{
    cuda: {"jax_plugins/*/xla_cuda_plugin.so", "cuda12 or cuda13"},
    rocm: {"jax_plugins/*/xla_rocm_plugin.so", "rocm"},
    tpu: {"libtpu/libtpu.so", "tpu"}
  }

  @spec names() :: [EXLA.Client.platform()]
  def names, do: [:host, :cuda, :rocm, :tpu, :pjrt_plugin]

  @spec connect!(keyword()) :: reference()
  def connect!(options) do
    platform = options[:platform]
    plugin = plugin!(options)
    flags = Flags.from_environment()
    limit = &with(:infinity <- options[&1], do: nil)

    settings = %{
      plugin: plugin,
      flags: flags,
      preflight_plugin: flags != "" or options[:plugin_path] != nil,
      compiler: Application.app_dir(:exla, "priv/exla_compiler"),
      plugin_options: plugin_options(platform, options),
      host_devices: if(platform == :host, do: host_device_count!(options)),
      lanes: options[:lanes],
      max_inflight: limit.(:max_inflight) || if(options[:async], do: @most_unfinished),
      memory_limit: limit.(:memory_limit),
      threads: options[:threads],
      packed_limit: packed_limit(options[:packed_limit]),
      feed_capacity: options[:feed_capacity],
      async: options[:async] == true
    }

    # The VM ignores this signal, which keeps XLA from waiting for the compilers that it starts.
    if platform != :host, do: :os.set_signal(:sigchld, :default)

    connect!(platform, plugin, fn -> NIF.client_create(settings) end)
  end

  defp connect!(:cuda, plugin, create), do: Cuda.with_libraries(plugin, create)

  # Without a device, libtpu spends minutes asking the network where it is.
  defp connect!(:tpu, _plugin, create) do
    if Machine.tpu?(),
      do: create.(),
      else: raise("this machine has no TPU: there is no /dev/accel0 or /dev/vfio/0")
  end

  defp connect!(:rocm, _plugin, create) do
    create.()
  rescue
    error in RuntimeError ->
      reraise "#{error.message}\nThe plugin needs ROCm 7, in /opt/rocm, and a GPU", __STACKTRACE__
  end

  defp connect!(_platform, _plugin, create), do: create.()

  @doc "How many devices a client with these options would have, reserving no memory on them."
  @spec count_devices(keyword()) :: non_neg_integer()
  def count_devices(options) do
    cond do
      options[:platform] == :host -> host_device_count!(options)
      installed?(options) -> probe(Keyword.put(options, :preallocate, false))
      true -> 0
    end
  end

  defp probe(options) do
    client = connect!(options)
    tap(length(NIF.client_devices(client)), fn _count -> NIF.client_stop(client) end)
  rescue
    RuntimeError -> 0
  end

  @doc "Whether every machine has such a device."
  @spec always_present?(keyword()) :: boolean()
  def always_present?(options), do: options[:platform] == :host

  @spec installed?(keyword()) :: boolean()
  def installed?(options), do: plugin(options[:platform], options[:plugin_path]) != nil

  @spec plugin!(keyword()) :: Path.t()
  def plugin!(options) do
    platform = options[:platform]

    if platform == :pjrt_plugin and nil in [options[:plugin_path], options[:device_type]],
      do:
        raise(ArgumentError, "the :pjrt_plugin platform needs both :plugin_path and :device_type")

    plugin(platform, options[:plugin_path]) ||
      raise "there is no PJRT plugin for #{inspect(platform)}: set XLA_TARGET to " <>
              "#{elem(@accelerators[platform], 1)} and run `mix deps.compile exla`, " <>
              "or set the client's :plugin_path"
  end

  defp plugin(_platform, path) when is_binary(path), do: Path.expand(path)
  defp plugin(:host, nil), do: Application.app_dir(:exla, "priv/host_plugin.so")
  defp plugin(:pjrt_plugin, nil), do: nil

  defp plugin(platform, nil) do
    root = Application.app_dir(:exla, "priv/accelerator")
    pattern = String.to_charlist(elem(@accelerators[platform], 0))

    with path when path != nil <- List.first(:filelib.wildcard(pattern, String.to_charlist(root))),
         do: Path.join(root, path)
  end

  defp packed_limit(nil), do: div(Machine.memory(), 4)
  defp packed_limit(:infinity), do: 0xFFFF_FFFF_FFFF
  defp packed_limit(bytes), do: bytes

  defp plugin_options(gpu, options) when gpu in [:cuda, :rocm] do
    [
      {"allocator", "bfc"},
      {"memory_fraction", options[:memory_fraction] / 1},
      {"preallocate", options[:preallocate]}
    ]
  end

  defp plugin_options(:pjrt_plugin, options) do
    if options[:device_type] in ["cpu", :cpu] and options[:device_count],
      do: [{"cpu_device_count", host_device_count!(options)}],
      else: []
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
    flags = Flags.from_environment()

    case Regex.scan(~r/--xla_force_host_platform_device_count=(\d+)/, flags) do
      [] -> 1
      matches -> matches |> List.last() |> List.last() |> String.to_integer()
    end
  end
end

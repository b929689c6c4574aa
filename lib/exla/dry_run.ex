defmodule EXLA.DryRun do
  @moduledoc """
  A program that was compiled for a GPU that is not there. It shows whether the program
  compiles and how much memory it needs, on a machine with no GPU and no driver.

  With Nx, use `EXLA.dry_run/3`. See [Checking a program without a GPU](devices.md#checking-a-program-without-a-gpu).
  """

  alias EXLA.Client.{Flags, Platform, Plugin}
  alias EXLA.Executable.{Compilation, HLODump, Options, Repairs, Source}
  alias EXLA.NIF

  @enforce_keys [:memory, :capacity, :fits?]
  @derive {Inspect, except: [:hlo]}
  defstruct @enforce_keys ++ [:hlo]

  @typedoc """
  `:memory` is as in `EXLA.Executable.memory_analysis/1`, for each device. It `:fits?` if its peak
  is within the GPU's `:capacity`. A client leaves a tenth of that unused, unless its `:memory_fraction` says otherwise.
  """
  @type t :: %__MODULE__{
          memory: %{atom() => integer()},
          capacity: pos_integer(),
          fits?: boolean(),
          hlo: String.t() | nil
        }

  @h100_bytes 85_049_802_752

  @h100 """
  gpu_device_info {
    threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
    shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
    core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
    block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
    device_memory_size: #{@h100_bytes} memory_bandwidth: 3352320000000 l2_cache_size: 52428800
    registers_per_core_limit: 65536 registers_per_block_limit: 65536
    cuda_compute_capability { major: 9 } cub_version: "3.1.2"
  }
  platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
  dnn_version_info { major: 9 minor: 29 } runtime_version { major: 13 }
  """

  # Without a GPU to ask, XLA then looks the memory of a radix sort up in its tables.
  @radix_sorts [{"xla_gpu_deviceless_cub_mode", "DEVICELESS_CUB_WITH_FALLBACK"}]

  @doc """
  Compiles StableHLO for an NVIDIA H100 with 80 GB, or raises XLA's reason for refusing it.

  Build the program with `platform: :cuda`. It is compiled in another process, which loads the CUDA plugin.

  ## Options

    * `:num_replicas`, `:num_partitions`, `:xla_options`, `:disabled_passes` - as in
      `EXLA.Executable.compile/3`. The machine has as many GPUs as the program needs
    * `:hlo` - whether to keep the optimised HLO, as text; `false` by default
    * `:custom_calls` - the targets that a library of yours would register
    * `:plugin_path` - the CUDA plugin; by default the one that `XLA_TARGET` has installed
  """
  @spec compile(iodata(), keyword()) :: t()
  def compile(program, opts \\ []) do
    defaults = [num_replicas: 1, num_partitions: 1, xla_options: [], hlo: false, custom_calls: []]
    opts = Keyword.validate!(opts, [:plugin_path, :disabled_passes | defaults])

    source = Source.decode!(program)
    plugin = plugin!(opts[:plugin_path])
    flags = Flags.from_environment()

    [replicas, partitions] = Enum.map([:num_replicas, :num_partitions], &count!(&1, opts[&1]))

    xla_options =
      opts[:xla_options]
      |> Options.xla_options!()
      |> Repairs.apply_to(
        Plugin.unloaded(plugin, flags),
        Options.disabled_passes!(opts[:disabled_passes])
      )

    worker = {Application.app_dir(:exla, "priv/exla_compiler"), plugin, flags}
    device = {@h100, names!(opts[:custom_calls])}

    compile =
      &NIF.dry_run(
        worker,
        device,
        {source, replicas, partitions, @radix_sorts ++ xla_options ++ &1, nil},
        Compilation.timeout()
      )

    {pairs, hlo} = if opts[:hlo], do: HLODump.capture(compile), else: {compile.([]), nil}
    memory = Map.new(pairs, fn {name, bytes} -> {String.to_atom(name), bytes} end)

    %__MODULE__{
      memory: memory,
      capacity: @h100_bytes,
      fits?: memory.peak <= @h100_bytes,
      hlo: hlo
    }
  end

  defp plugin!(nil) do
    unless Platform.installed?(platform: :cuda) do
      raise "a dry run needs the CUDA plugin and NVIDIA's compiler. To install them, run " <>
              "`XLA_TARGET=cuda13 EXLA_CUDA_LIBRARIES=compiler mix deps.compile exla`"
    end

    Platform.plugin!(platform: :cuda)
  end

  defp plugin!(path), do: Path.expand(NIF.path!(path))

  defp count!(_key, count) when count in 1..1024, do: count

  defp count!(key, other),
    do:
      raise(
        ArgumentError,
        "expected #{inspect(key)} to be between 1 and 1024, got: #{inspect(other)}"
      )

  defp names!(names) do
    unless is_list(names) and Enum.all?(names, &(is_binary(&1) and String.valid?(&1))),
      do:
        raise(
          ArgumentError,
          "expected :custom_calls to be a list of strings, got: #{inspect(names)}"
        )

    names
  end
end

defmodule EXLA.Client.Cuda do
  @moduledoc false
  # The CUDA plugin opens its libraries by name when it first needs them, and ends the process
  # if one is missing. Loaded beforehand by their paths, they are found with no LD_LIBRARY_PATH.

  alias EXLA.Client.Flags
  alias EXLA.NIF

  @data_dir "xla_gpu_cuda_data_dir"

  # Each after those that it depends on, with its version under CUDA 12 and 13.
  @libraries [
    cudart: {12, 13},
    nvJitLink: {12, 13},
    nvrtc: {12, 13},
    cublasLt: {12, 13},
    cublas: {12, 13},
    cudnn: {9, 9},
    cufft: {11, 12},
    cusparse: {12, 12},
    cusolver: {11, 12},
    cupti: {12, 13},
    nccl: {2, 2},
    nvshmem_host: {3, 3}
  ]
  @required [:cudart, :cublasLt, :cublas, :cudnn]

  @version_functions [cublasLt: "cublasLtGetVersion", cudnn: "cudnnGetVersion"]

  # On these compute capabilities, their kernels free tensor memory twice, which corrupts
  # the data of any kernel that runs beside them.
  @faulty_cublas 120_800..130_199
  @with_tensor_memory 10..11

  @doc "Loads the libraries and calls `create`. An error names all that is missing."
  @spec with_libraries(Path.t(), (-> reference())) :: reference()
  def with_libraries(plugin, create) do
    problems = problems(plugin)

    client =
      try do
        create.()
      rescue
        error in RuntimeError ->
          reraise Enum.join([error.message | problems], "\n"), __STACKTRACE__
      end

    # A plugin that has devices has found a driver.
    with [_ | _] = problems <- (problems -- [no_driver()]) ++ hazards(plugin, client) do
      NIF.client_stop(client)
      raise Enum.join(problems, "\n")
    end

    client
  end

  @doc "The versions of cuBLAS and cuDNN. Compiled programs name their algorithms by number."
  @spec library_versions(Path.t()) :: keyword(non_neg_integer())
  def library_versions(plugin) do
    for {name, _file, path} <- libraries(plugin),
        path && @version_functions[name],
        do: {name, NIF.library_version(path, @version_functions[name])}
  end

  defp hazards(plugin, client) do
    version = library_versions(plugin)[:cublasLt]

    if version in @faulty_cublas and
         Enum.any?(NIF.client_gpu_generations(client), &(&1 in @with_tensor_memory)) do
      [
        "cuBLAS #{div(version, 10_000)}.#{rem(div(version, 100), 100)} can corrupt data on this GPU, " <>
          "which needs 13.2 or later: compile with XLA_TARGET=cuda13 and without EXLA_CUDA_LIBRARIES"
      ]
    else
      []
    end
  end

  @doc """
  The XLA options that have it use the `ptxas` and `libdevice` that were installed with the plugin.
  It would prefer any on the `PATH` or in `CUDA_HOME`. A directory in `flags` stands.
  """
  @spec xla_options(Path.t(), String.t()) :: NIF.pairs()
  def xla_options(plugin, flags) do
    toolkits = for name <- ~w(cu13 cuda_nvcc), do: Path.join(wheels(plugin), name)

    for toolkit <- toolkits,
        File.regular?(Path.join(toolkit, "bin/ptxas")) and Flags.values(flags, @data_dir) == [],
        do: {@data_dir, toolkit}
  end

  defp wheels(plugin), do: Path.expand("../../../nvidia", plugin)

  defp problems(plugin) do
    missing = for {name, file, nil} <- libraries(plugin), name in @required, do: file

    if(load("libcuda.so.1", []), do: [], else: [no_driver()]) ++
      if missing == [],
        do: [],
        else: [no_libraries(missing, version(plugin, directories(plugin)))]
  end

  # Loads them, and gives the path of each, or `nil`.
  defp libraries(plugin) do
    directories = directories(plugin)
    version = version(plugin, directories)

    for {name, versions} <- @libraries do
      file = "lib#{name}.so.#{elem(versions, version - 12)}"
      {name, file, load(file, directories)}
    end
  end

  defp version(plugin, directories) do
    case Regex.run(~r/xla_cuda(1[23])\//, plugin) do
      [_match, version] -> String.to_integer(version)
      nil -> if load("libcudart.so.13", directories), do: 13, else: 12
    end
  end

  # NVIDIA's wheels beside the plugin's, and then the toolkit.
  defp directories(plugin) do
    wheels = wheels(plugin)
    names = with {:ok, names} <- File.ls(wheels), do: names, else: (_none -> [])
    toolkits = Enum.map(~w(CUDA_HOME CUDA_PATH), &System.get_env/1) ++ ["/usr/local/cuda"]

    Enum.map(names, &Path.join([wheels, &1, "lib"])) ++
      for root <- toolkits,
          root,
          lib <- ~w(lib64 lib extras/CUPTI/lib64),
          do: Path.join(root, lib)
  end

  defp load(file, directories),
    do: Enum.find(Enum.map(directories, &Path.join(&1, file)) ++ [file], &loads?/1)

  defp loads?(path) do
    NIF.library_load(path) == :ok
  rescue
    ArgumentError -> false
  end

  defp no_driver,
    do:
      "NVIDIA's driver, libcuda.so.1, is missing: install it, or start the container with its GPUs"

  defp no_libraries(files, version) do
    "CUDA's #{Enum.join(files, ", ")} cannot be loaded: compile with XLA_TARGET=cuda#{version} " <>
      "and without EXLA_CUDA_LIBRARIES, or install CUDA #{version} and cuDNN 9 and set CUDA_HOME"
  end
end

defmodule Mix.Exla.Accelerator do
  @moduledoc false
  # Installs the plugin that XLA_TARGET names. `exla_install` downloads the wheels in `pins`, and
  # this mirrors them in `priv`. The NIF does not depend on any of it.

  @targets ~w(cuda12 cuda13 rocm tpu)
  @pins Path.join(__DIR__, "pins")

  @doc """
  Makes `priv/accelerator` what the environment asks for, and returns whether that changed it.
  Without XLA_TARGET the target stays, so that the variable is needed only once, and follows the pins.
  """
  @spec sync(Path.t(), %{String.t() => String.t()}, (Path.t(), Path.t() -> term())) :: boolean()
  def sync(priv, env, copy) do
    directory = Path.join(priv, "accelerator")

    case env["XLA_TARGET"] do
      unset when unset in [nil, ""] -> follow_pins(priv, env, copy)
      "cpu" -> File.rm_rf!(directory) != []
      target when target in @targets -> mirror(fetch(target, priv, env), directory, copy)
      other -> Mix.raise("XLA_TARGET is #{other}, and must be cpu, #{Enum.join(@targets, ", ")}")
    end
  end

  defp follow_pins(priv, env, copy) do
    directory = Path.join(priv, "accelerator")

    with {:ok, source} <- File.read(Path.join(directory, "SOURCE")),
         [target, _digest] when target in @targets <- String.split(source, "-") do
      libraries =
        cond do
          File.dir?(Path.join(directory, "nvidia/cudnn")) -> "pinned"
          File.dir?(Path.join(directory, "nvidia")) -> "compiler"
          true -> "system"
        end

      env = Map.put(env, "EXLA_CUDA_LIBRARIES", libraries)
      source != name(target, env) and mirror(fetch(target, priv, env), directory, copy)
    else
      _none -> false
    end
  end

  @doc "What to tell someone who has NVIDIA's tools, and has not said which plugin they want."
  @spec advice(Path.t(), %{String.t() => String.t()}) :: String.t() | nil
  def advice(priv, env) do
    path = String.to_charlist(env["PATH"] || "")
    found? = Enum.any?([~c"nvcc", ~c"nvidia-smi"], &:os.find_executable(&1, path))

    if env["XLA_TARGET"] in [nil, ""] and not File.dir?(Path.join(priv, "accelerator")) and
         (found? or File.exists?("/dev/nvidiactl")) do
      "EXLA is installed for the CPU alone, though this machine has NVIDIA's driver or compiler. " <>
        "For its GPU, run `XLA_TARGET=cuda13 mix deps.compile exla`, or with a driver before 580, cuda12"
    end
  end

  @doc "Returns the directory in the download cache that holds the target."
  @spec fetch(String.t(), Path.t(), %{String.t() => String.t()}) :: Path.t()
  def fetch(target, priv, env) do
    arguments = [name(target, env) | pins(target, env)]

    case System.cmd(Path.join(priv, "exla_install"), arguments, env: env) do
      {entry, 0} ->
        entry

      {_output, _status} ->
        Mix.raise(
          "could not install XLA for #{target}: see above. " <>
            "To work offline, unset XLA_TARGET and give the client a :plugin_path"
        )
    end
  end

  defp name(target, env) do
    digest = target |> pins(env) |> Enum.map(&File.read!/1) |> :erlang.md5()
    "#{target}-#{binary_part(Base.encode16(digest, case: :lower), 0, 16)}"
  end

  defp pins(target, env),
    do: for(name <- [target | libraries(target, env)], do: Path.join(@pins, "#{name}.txt"))

  defp libraries("cuda" <> _version = target, env) do
    case env["EXLA_CUDA_LIBRARIES"] do
      "system" ->
        []

      "compiler" ->
        ["#{target}-compiler"]

      pinned when pinned in [nil, "", "pinned"] ->
        ["#{target}-compiler", "#{target}-libraries"]

      other ->
        Mix.raise("EXLA_CUDA_LIBRARIES is #{other}, and must be pinned, compiler or system")
    end
  end

  defp libraries(_target, _env), do: []

  defp mirror(entry, directory, copy) do
    stale? = File.read(Path.join(directory, "SOURCE")) != {:ok, Path.basename(entry)}

    if stale? do
      File.rm_rf!(directory)

      Mix.Exla.Files.build!(directory, fn staging ->
        for file <- files(entry, ".") do
          File.mkdir_p!(Path.dirname(Path.join(staging, file)))
          copy.(Path.join(entry, file), Path.join(staging, file))
        end

        File.write!(Path.join(staging, "SOURCE"), Path.basename(entry))
      end)
    end

    stale?
  end

  defp files(root, path) do
    case File.ls(Path.join(root, path)) do
      {:ok, names} -> Enum.flat_map(names -- ["include"], &files(root, Path.join(path, &1)))
      {:error, :enotdir} -> [path]
    end
  end
end

defmodule EXLA.Executable.HLODump do
  @moduledoc false
  # PJRT hands out HLO only as a protocol buffer. XLA's own printer is reached
  # by compiling again with dumping turned on.

  alias EXLA.Executable.Compilation

  @spec optimized(Compilation.t()) :: String.t()
  def optimized(%Compilation{} = compilation) do
    compile =
      &Compilation.compile(update_in(compilation.options.xla_options, fn own -> own ++ &1 end))

    elem(capture(compile), 1)
  end

  @doc "Returns the result of `compile`, which is given the XLA options to add, and the HLO."
  @spec capture((EXLA.NIF.pairs() -> result)) :: {result, String.t()} when result: term()
  def capture(compile) do
    name = "exla-hlo-" <> EXLA.Files.unique_name()
    directory = Path.join(System.tmp_dir!(), name)

    with {:error, reason} <- EXLA.Files.make_private(directory),
         do: raise(File.Error, reason: reason, action: "make directory", path: directory)

    try do
      result = compile.([{"xla_dump_to", directory}, {"xla_dump_hlo_as_text", true}])

      case Enum.find(File.ls!(directory), &String.ends_with?(&1, "after_optimizations.txt")) do
        nil -> raise "the plugin does not dump its optimised HLO"
        file -> {result, File.read!(Path.join(directory, file))}
      end
    after
      File.rm_rf(directory)
    end
  end
end

defmodule EXLA.Executable.DumpFile do
  @moduledoc false
  # One executable in one file: a line that names the format, then a dump as an Erlang term.

  alias EXLA.Executable.{Compilation, Dump}

  @header "EXLA executable 1\n"

  @doc """
  Loads the contents if they hold this very program. They are `:stale` if their
  machine code was made by another plugin, for another processor or with other flags.
  """
  @spec load(binary(), Compilation.t()) ::
          {:ok, Compilation.code()} | :stale | {:error, String.t()}
  def load(contents, compilation) do
    dump = Dump.check!(decode!(contents))

    if Dump.holds?(dump, compilation),
      do: Dump.load(dump, compilation),
      else: {:error, "it holds another program"}
  rescue
    error in [ArgumentError, RuntimeError] -> {:error, error.message}
  end

  defp decode!(@header <> term) do
    # `:safe` refuses atoms that do not exist yet, and the dump's own come with its module.
    Code.ensure_loaded!(Dump)
    :erlang.binary_to_term(term, [:safe])
  rescue
    ArgumentError -> raise ArgumentError, "it is damaged"
  end

  defp decode!(_contents), do: raise(ArgumentError, "it is not a cache file of this EXLA")

  @spec encode(Dump.t()) :: [binary(), ...]
  def encode(dump), do: [@header, :erlang.term_to_binary(dump)]
end

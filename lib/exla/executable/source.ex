defmodule EXLA.Executable.Source do
  @moduledoc false
  # A program as an editor or a shell has saved it.

  @doc "The program's bytes, in UTF-8 if a byte order mark says that they are text."
  @spec decode!(term()) :: binary()
  def decode!(program) do
    bytes = to_binary!(program)

    case :unicode.bom_to_encoding(bytes) do
      {:latin1, 0} ->
        bytes

      {encoding, size} ->
        with text when not is_binary(text) <-
               :unicode.characters_to_binary(binary_slice(bytes, size..-1//1), encoding),
             do:
               raise(
                 ArgumentError,
                 "the program is not the #{inspect(encoding)} that its first bytes say"
               )
    end
  end

  @doc """
  Whether the program may have what the pass `:empty_products` repairs: an axis of size 0, or a
  triangular system. One that is given as text has no graph to ask.
  """
  @spec empty_products?(binary()) :: boolean()
  def empty_products?(source), do: String.contains?(source, ["triangular_solve", "<0x", "x0x"])

  defp to_binary!(program) do
    IO.iodata_to_binary(program)
  rescue
    ArgumentError ->
      reraise ArgumentError,
              "expected a program as text or bytecode, got: #{inspect(program)}",
              __STACKTRACE__
  end
end

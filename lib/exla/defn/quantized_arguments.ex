defmodule EXLA.Defn.QuantizedArguments do
  @moduledoc false
  # Nx shows a compiler only templates, so that a matrix is quantized is first seen when it is passed.
  # The function is then compiled once more, to take the matrix's panels.

  alias EXLA.{Compat, Quantized}
  alias EXLA.Defn.{Options, Program, Runner}

  @doc """
  The options under which the program takes these arguments, and the arguments for it.
  Each matrix among them is asked for once.
  """
  @spec find(Program.t(), [Runner.argument()], Options.t()) :: {Options.t(), [Runner.argument()]}
  def find(%{matrices: []}, arguments, options), do: {options, arguments}

  def find(%{matrices: matrices}, arguments, options) do
    {arguments, layouts} = look(arguments, 0, matrices, [], [])
    {%{options | quantized: Map.new(layouts)}, arguments}
  end

  defp look(arguments, _index, [], done, layouts), do: {Enum.reverse(done, arguments), layouts}

  defp look([argument | rest], index, [index | matrices], done, layouts) do
    tensor = argument.()

    with %{data: %{buffer: %Quantized{panels: panels, layout: layout}}} <- tensor,
         true <- node(panels.ref) == node() and not Compat.donatable?(tensor) do
      look(rest, index + 1, matrices, [fn -> panels end | done], [{index, layout} | layouts])
    else
      _plain -> look(rest, index + 1, matrices, [fn -> tensor end | done], layouts)
    end
  end

  defp look([argument | rest], index, matrices, done, layouts),
    do: look(rest, index + 1, matrices, [argument | done], layouts)
end

defmodule EXLA.Fusion.Reduction do
  @moduledoc false
  # A call that computes a formula on its own: reductions along any axes, and the work around them.
  # The kernel takes a stride for each axis of each operand, so a broadcast is read where it lies.

  alias EXLA.Fusion.{Formula, Group, View}
  alias EXLA.Graph
  alias EXLA.StableHLO.{Kernels, Value}

  @enforce_keys [:formula, :matrix, :results]
  defstruct @enforce_keys ++ [least_block: 1]

  @typedoc """
  A view is not taken if it would cut the axes so finely that the innermost two
  have fewer elements than `:least_block`.
  """
  @type t :: %__MODULE__{
          formula: Formula.t(),
          matrix: Group.matrix(),
          results: [Value.t(), ...],
          least_block: pos_integer()
        }

  @doc "Adds the call, and gives what stands for each result. Views look into what `graph` has producers for."
  @spec emit(t(), Graph.t()) :: %{Value.t() => Value.t()}
  def emit(%{formula: formula, matrix: {rows, columns, factors}} = call, graph) do
    spread = %View{source: hd(call.results), factors: factors}

    {views, sizes} =
      Enum.map_reduce(formula.operands, Enum.map(factors, &elem(&1, 0)), fn operand, sizes ->
        whole? = Value.size(operand) == rows * columns

        operand
        |> View.new()
        |> View.all(graph)
        |> Enum.map(&if(whole?, do: &1, else: View.compose(spread, &1)))
        |> Enum.find_value(&(&1 && fit(&1, sizes, call)))
      end)

    config = [
      sizes: sizes,
      reduced: for({0, axis} <- Enum.with_index(View.strides(spread, sizes)), do: axis),
      strides: Enum.flat_map(views, &View.strides(&1, sizes)),
      results: formula.results,
      formula: formula.code
    ]

    typespecs = Enum.map(call.results, & &1.typespec)
    written = Kernels.call("exla_formula", Enum.map(views, & &1.source), typespecs, config)
    Map.new(Enum.zip(call.results, written))
  end

  # The view and finer sizes, if the kernel can read it at a good speed. The shallowest always fits.
  defp fit(view, sizes, call) do
    with {finer, strides} <- View.refine(view, sizes),
         true <- List.last(strides) <= 1,
         true <- finer == sizes or worth_cutting?(finer, call) do
      {view, finer}
    else
      _other -> nil
    end
  end

  defp worth_cutting?(sizes, %{least_block: least}),
    do: Enum.product(Enum.take(sizes, -2)) >= least and List.last(sizes) * 16 >= least
end

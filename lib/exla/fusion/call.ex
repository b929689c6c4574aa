defmodule EXLA.Fusion.Call do
  @moduledoc false
  # A call to a kernel of native/compute, whose operands are stacks of matrices with strides.

  alias EXLA.Fusion.{Formula, View}
  alias EXLA.Graph
  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.{Kernels, Shaping, Value}

  @enforce_keys [:target, :config, :replaces, :factors, :formula, :matrix, :result]
  defstruct @enforce_keys ++ [batch: 1]

  @type sizes :: [pos_integer()]
  @typedoc """
  A value, the order of its axes, and the sizes of its matrices. The kernel needs the elements of
  their `:rows` side by side, or those of rows or columns, `:either`. A formula also takes a row
  that `:repeats` one element, and `:any` stride between rows of one.
  """
  @type factor :: {{Value.t(), [Value.axis()], sizes()}, :rows | :either | :repeats | :any}
  @typedoc """
  `:matrix` has the sizes that the formula works on, and `:result` the view and sizes of what is
  written. The view's source is the value that the call stands for.
  """
  @type t :: %__MODULE__{
          target: String.t(),
          config: keyword(),
          replaces: [Operation.t()],
          factors: [factor()],
          formula: Formula.t(),
          matrix: sizes(),
          result: {View.t(), sizes()},
          batch: pos_integer()
        }

  @spec root(t()) :: Value.t()
  def root(%{result: {view, _sizes}}), do: view.source

  @doc "The deepest view of a factor that the kernel can read, if there is any."
  @spec view(factor(), pos_integer(), Graph.t()) :: View.t() | nil
  def view({{value, axes, sizes}, needs}, count, graph) do
    value
    |> View.new(axes)
    |> View.all(graph)
    |> Enum.find(fn view ->
      batch = View.batch([view], count)
      strides = batch && View.strides(view, batch ++ sizes)
      strides && suits?(needs, Enum.take(strides, -2))
    end)
  end

  defp suits?(:rows, [_down, across]), do: across == 1
  defp suits?(:either, strides), do: 1 in strides and 0 not in strides
  defp suits?(:repeats, [_down, across]), do: across <= 1
  defp suits?(:any, _strides), do: true

  @doc "Adds the call. Views look into what `graph` has producers for."
  @spec emit(t(), Graph.t()) :: Value.t()
  def emit(%{batch: count, result: {written, written_sizes}} = call, graph) do
    operands = call.factors ++ Enum.map(call.formula.operands, &spread(&1, count, call.matrix))
    deep = Enum.map(operands, &(view(&1, count, graph) || copy(&1)))

    views = if View.batch([written | deep], count), do: deep, else: Enum.map(operands, &copy/1)
    batch = View.batch([written | views], count)

    sizes =
      Enum.map(operands, fn {{_value, _axes, sizes}, _needs} -> sizes end) ++ [written_sizes]

    strides = Enum.zip_with(views ++ [written], sizes, &View.strides(&1, batch ++ &2))

    config = [batch: batch, strides: Enum.concat(strides), formula: call.formula.code]
    sources = Enum.map(views, & &1.source)
    hd(Kernels.call(call.target, sources, [root(call).typespec], call.config ++ config))
  end

  defp spread(value, count, [rows, _columns] = matrix) do
    if Value.size(value) == count * rows,
      do: {{value, Value.axes(value), [rows, 1]}, :any},
      else: {{value, Value.axes(value), matrix}, :repeats}
  end

  defp copy({{value, axes, _sizes}, _needs}), do: View.new(Shaping.transpose(value, axes))
end

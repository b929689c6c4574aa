defmodule EXLA.Passes.Reductions.Reduce do
  @moduledoc false
  # Calls the kernels for maxima, minima and their positions, for which XLA uses no vectors, and for
  # sums down short columns, as in the mean of each channel of an image.

  use EXLA.Pass, operations: [:reduce, :composite], target: true

  alias EXLA.Pass.Monoid
  alias EXLA.StableHLO.{Elementwise, Kernels, Shaping, Value}
  alias EXLA.Target

  # Fewer neighbours than this fill no vector.
  @wide 16

  # XLA adds up a longer axis as a tree, which is fast, and more accurate than the kernel.
  @longest_sum 32

  @impl true
  def rewrite(%{name: :reduce, operands: [x | _], results: [result | _]} = reduce, graph, target) do
    with monoid when monoid != nil <- Monoid.of(graph, reduce),
         %Value{} = x <- Monoid.operand(graph, monoid, x, target),
         axes = reduce.attributes[:dimensions],
         true <- Value.size(result) < Value.size(x) and gains?(monoid, x, axes, target) do
      axes
      |> Monoid.runs()
      |> Enum.sort_by(&Enum.product(Value.sizes!(x, &1)), :desc)
      |> Enum.reduce(x, &reduce_run(&2, &1, monoid))
      |> Shaping.reshape(Value.shape(result))
      |> Elementwise.convert(Value.type(result))
    end
  end

  def rewrite(
        %{attributes: [{:kind, :position} | opts], operands: [x], results: [result]},
        graph,
        target
      ) do
    with %Value{} = x <- Monoid.operand(graph, opts[:of], x, target),
         true <- Value.type(result) == {:s, 32} and gains?(opts[:of], x, [opts[:axis]], target) do
      config = [operation: Atom.to_string(opts[:of]), last: opts[:last]]

      "exla_position"
      |> call(x, [opts[:axis]], {:s, 32}, config)
      |> Shaping.reshape(Value.shape(result))
    end
  end

  def rewrite(_other, _graph, _target), do: nil

  defp gains?(monoid, x, axes, target) do
    run = List.last(Monoid.runs(axes))
    {_outer, inner} = Monoid.around(x, run)
    wide = Target.least(target, @wide)
    widest = Target.least(target, 4 * @wide)

    cond do
      monoid == :sum -> inner >= widest and short_columns?(x, axes, wide)
      elem(Value.type(x), 0) in [:f, :bf] -> true
      inner == 1 -> Enum.product(Value.sizes!(x, run)) >= widest
      true -> inner >= wide
    end
  end

  defp short_columns?(x, axes, wide) do
    sizes = Value.sizes!(x, axes)
    Enum.max(sizes) <= @longest_sum and Enum.product(sizes) >= wide and Value.size(x) <= 2 ** 22
  end

  defp reduce_run(x, run, monoid) do
    dims = Enum.with_index(Value.dims(x), &if(&2 in run, do: 1, else: &1))

    "exla_reduce"
    |> call(x, run, Value.type(x), operation: Atom.to_string(monoid))
    |> Shaping.reshape(List.to_tuple(dims))
  end

  defp call(target, x, run, type, config) do
    {outer, inner} = Monoid.around(x, run)
    columns = Shaping.reshape(x, {outer, Enum.product(Value.sizes!(x, run)), inner})
    hd(Kernels.call(target, [columns], [EXLA.Typespec.tensor(type, {outer, inner})], config))
  end
end

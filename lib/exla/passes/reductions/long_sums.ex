defmodule EXLA.Passes.Reductions.LongSums do
  @moduledoc false
  # XLA keeps one running sum for a thin product, a window, the updates of an element, and up to 32
  # elements along each axis of a reduction. In f32 its error grows with its length. So a long
  # reduction is taken in stages, and the rest are computed in f64.

  use EXLA.Pass, operations: [:dot_general, :reduce, :reduce_window, :scatter]

  alias EXLA.Graph.{Factor, Region}
  alias EXLA.{Pass, Sums, Typespec}
  alias EXLA.StableHLO.{Builder, Elementwise, Reduction, Shaping, Value}

  # The most running sums that may be added up in a row.
  @runs 32
  # XLA adds up a longer axis as a tree of windows of this size.
  @window 32

  @wider %{{:f, 32} => {:f, 64}, {:c, 64} => {:c, 128}}

  @impl true
  def rewrite(%{results: [%{typespec: %{type: type}}]} = operation, _graph)
      when is_map_key(@wider, type),
      do: shorten(operation, type)

  def rewrite(_other, _graph), do: nil

  defp shorten(%{name: :dot_general} = product, type) do
    {left, right} = Factor.pair(product)
    # XLA leaves large matrices to Eigen, which multiplies them by blocks.
    blocked? = min(Factor.size(left, :free), Factor.size(right, :free)) >= 32
    most = if blocked?, do: Sums.longest_run() * @runs, else: Sums.longest_run()

    Factor.size(left, :contract) > most and Enum.all?(product.operands, &(Value.type(&1) == type)) and
      widened(product, type)
  end

  defp shorten(%{name: :reduce_window, regions: [function]} = window, type) do
    Region.only(function) == :add and
      Sums.long?(Enum.product(window.attributes[:window_dimensions])) and
      widened(window, type)
  end

  # A table that is larger than its updates, as an embedding's is, would cost too much to widen.
  defp shorten(%{name: :scatter, operands: [x, _indices, updates]} = scatter, type) do
    window = scatter.attributes[:scatter_dimension_numbers][:update_window_dims] || []
    count = Enum.product(Value.sizes!(updates, Value.axes(updates) -- window))

    Region.only(hd(scatter.regions)) == :add and Sums.long?(count) and
      Value.size(x) <= Value.size(updates) and widened(scatter, type)
  end

  defp shorten(%{name: :reduce, operands: [x, initial], results: [result]} = reduce, _type) do
    with :add <- Region.only(hd(reduce.regions)),
         [_, _ | _] = stages <- stages(x, reduce.attributes[:dimensions]) do
      stages
      |> Enum.reduce(x, &sum_in_place/2)
      |> Shaping.reshape(Value.shape(result))
      |> Elementwise.add(initial)
    else
      _other -> nil
    end
  end

  # Its function, if it has one, is the sum.
  defp widened(%{operands: operands, results: [result]} = operation, type) do
    scalar = Typespec.tensor(@wider[type], {})
    add = fn [x, y] -> Elementwise.add(x, y) end
    widen = &if(Value.type(&1) == type, do: Elementwise.convert(&1, @wider[type]), else: &1)

    [wide] =
      Pass.again(operation,
        operands: Enum.map(operands, widen),
        typespecs: [Typespec.to_type(result.typespec, @wider[type])],
        regions: for(_function <- operation.regions, do: Builder.region([scalar, scalar], add))
      )

    Elementwise.convert(wide, type)
  end

  # The longest axes come first, so that the first stage leaves the least.
  defp stages(x, axes) do
    size = &elem(Value.shape(x), &1)
    terms = &Enum.product(for axis <- &1, do: min(size.(axis), @window))

    add = fn axis, stage ->
      if Sums.long?(terms.([axis | stage])),
        do: {:cont, stage, [axis]},
        else: {:cont, [axis | stage]}
    end

    axes |> Enum.sort_by(size, :desc) |> Enum.chunk_while([], add, &{:cont, &1, []})
  end

  # The axes stay, with a size of 1.
  defp sum_in_place(axes, x) do
    shape = Enum.reduce(axes, Value.shape(x), &put_elem(&2, &1, 1))
    Shaping.reshape(Reduction.sum(x, axes), shape)
  end
end

defmodule EXLA.Passes.Loops.ReplayedLoops.Sums do
  @moduledoc false
  # The gradient of what all steps read is a sum with a term from each, and Nx makes each term whole.
  # The term for a step's own input is zero but for one block, which is added in place. The terms
  # for weights are thin products, whose sum is one deep product after the loop. A bias's terms
  # are sums of a factor of those, and can wait with it.

  alias EXLA.{Graph, Pass, Target}
  alias EXLA.Graph.{Factor, Operation, Region}
  alias EXLA.Passes.Loops.ReplayedLoops
  alias EXLA.StableHLO.{Elementwise, Indexing, Linear, Reduction, Value}

  @typedoc "For each gradient its next value, or else what is added to it. What is done `:later` has the moves after it."
  @type t :: [Value.t() | [addend()]]
  @typep addend ::
           {:whole, Value.t()} | {:part, Operation.t()} | {:later, Operation.t(), [Operation.t()]}

  @moves EXLA.Operations.with_trait(:moves)

  @doc "`backward` gives the next value of each slot. Terms only wait in a `counted?` loop."
  @spec plan(Region.t(), [ReplayedLoops.slot()], boolean(), Graph.t(), Target.t()) :: t()
  def plan(backward, slots, counted?, graph, target) do
    step = Graph.new(backward, 0)
    later = if counted?, do: deferrable(backward.operations, graph, target), else: []

    Enum.zip_with(slots, backward.results, fn %{first: first, before: before}, next ->
      terms = terms(step, next)

      # A sum that starts from zero is never -0, so the zeros around a block change nothing.
      with true <- before in terms and once?(step, before) and Graph.zeros?(graph, first),
           terms = for(x <- terms -- [before], do: addend(x, later, step, graph)),
           true <- Enum.any?(terms, &(elem(&1, 0) != :whole)),
           do: terms,
           else: (false -> next)
    end)
  end

  defp terms(step, value) do
    case once?(step, value) && Graph.producer(step, value) do
      %{name: :add, operands: operands} -> Enum.flat_map(operands, &terms(step, &1))
      _other -> [value]
    end
  end

  defp once?(step, value), do: match?([_one], Graph.users(step, value))

  defp addend(value, later, step, graph) do
    operation = Graph.producer(step, value)

    if part?(operation, graph),
      do: {:part, operation},
      else: put_off(value, [], later, step) || {:whole, value}
  end

  defp part?(%{name: :dynamic_update_slice, operands: [x | _]}, graph), do: Graph.zeros?(graph, x)

  defp part?(%{name: :scatter, operands: [x, _indices, _updates], regions: [combine]}, graph),
    do: Graph.zeros?(graph, x) and Region.only(combine) == :add

  defp part?(_other, _graph), do: false

  defp put_off(value, moves, later, step) do
    case once?(step, value) && Graph.producer(step, value) do
      %{name: name, operands: [x]} = move
      when name in @moves ->
        put_off(x, [move | moves], later, step)

      operation ->
        operation in later && {:later, operation, moves}
    end
  end

  defp deferrable(operations, graph, target) do
    products = Enum.filter(operations, &thin?(&1, target))
    factors = Enum.flat_map(products, & &1.operands)

    products ++
      for %{name: :reduce, operands: [x, zero], regions: [combine]} = sum <- operations,
          x in factors and Graph.zeros?(graph, zero) and Region.only(combine) == :add,
          do: sum
  end

  # A product whose factors take no more room than it does.
  defp thin?(%{name: :dot_general, operands: [x, y], results: [result]} = product, target) do
    elem(Factor.pair(product), 0).batch == [] and Value.type(result) in [f: 32, f: 64] and
      Value.size(result) >= Target.least(target, Value.size(x) + Value.size(y))
  end

  defp thin?(_other, _target), do: false

  @doc "The values of a step that the sums need."
  @spec reads(t()) :: [Value.t()]
  def reads(sums) do
    sums
    |> List.flatten()
    |> Enum.flat_map(fn
      %Value{} = next -> [next]
      {:whole, term} -> [term]
      {:part, update} -> tl(update.operands)
      {:later, %{name: :reduce, operands: [x, _zero]}, _moves} -> [x]
      {:later, product, _moves} -> product.operands
    end)
    |> Enum.uniq()
  end

  @doc "Those of them that `add_later/3` needs a stack of."
  @spec factors(t()) :: [Value.t()]
  def factors(sums), do: reads(for {:later, _, _} = term <- List.flatten(sums), do: term)

  @doc "The gradients after a step, given what stands for each of the `reads/1`."
  @spec add_step(t(), [Value.t()], %{Value.t() => Value.t()}) :: [Value.t()]
  def add_step(sums, gradients, read) do
    Enum.zip_with(sums, gradients, fn
      %Value{} = next, _so_far -> read[next]
      terms, so_far -> Enum.reduce(terms, so_far, &add(&1, &2, read))
    end)
  end

  defp add({:whole, term}, sum, read), do: Elementwise.add(sum, read[term])
  defp add({:later, _operation, _moves}, sum, _read), do: sum

  defp add({:part, %{name: :scatter, operands: [_zeros | rest]} = scatter}, sum, read),
    do: hd(Pass.again(scatter, operands: [sum | Enum.map(rest, &read[&1])]))

  defp add({:part, %{operands: [_zeros | rest]}}, sum, read) do
    [block | starts] = Enum.map(rest, &read[&1])
    before = Indexing.dynamic_slice(sum, starts, Value.dims(block))
    Indexing.dynamic_update_slice(sum, Elementwise.add(before, block), starts)
  end

  @doc "The gradients with the terms that have waited, given a stack of each of the `factors/1`."
  @spec add_later(t(), [Value.t()], %{Value.t() => Value.t()}) :: [Value.t()]
  def add_later(sums, gradients, stacks) do
    Enum.zip_with(sums, gradients, fn terms, so_far ->
      for {:later, operation, moves} <- List.wrap(terms), reduce: so_far do
        sum -> Elementwise.add(sum, Enum.reduce(moves, deep(operation, stacks), &moved/2))
      end
    end)
  end

  defp deep(%{name: :reduce, operands: [x, _zero], attributes: attributes}, stacks),
    do: Reduction.sum(stacks[x], stacked(attributes[:dimensions]))

  defp deep(%{results: [result]} = product, stacks) do
    {left, right} = Factor.pair(product)

    Linear.dot(stacks[left.value], stacks[right.value],
      contract: {stacked(left.contract), stacked(right.contract)},
      precision: product.attributes[:precision_config],
      type: Value.type(result)
    )
  end

  defp stacked(axes), do: [0 | Enum.map(axes, &(&1 + 1))]

  defp moved(move, x), do: hd(Pass.again(move, operands: [x]))
end

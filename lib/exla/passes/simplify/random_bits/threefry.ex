defmodule EXLA.Passes.Simplify.RandomBits.Threefry do
  @moduledoc false
  # Proves that a loop is the twenty rounds of Threefry-2x32. Its state is a counter, two tensors of
  # words, the three words of each row's key, and two tables of four rotations.
  #
  # The loop is run with its counter as a number and names for the rest. It must take five steps, each
  # of which gives the terms that the cipher's does.

  import EXLA.Passes.Simplify.RandomBits.Terms, only: [combine: 3]

  alias EXLA.Graph
  alias EXLA.Graph.Operation
  alias EXLA.Passes.Simplify.RandomBits.Terms
  alias EXLA.StableHLO.Value

  @names [:x, :y, :k0, :k1, :k2, :even, :odd]

  @doc "The value that the counter ends with, if the loop is the cipher."
  @spec match(Graph.t(), Operation.t()) :: {:ok, integer()} | nil
  def match(graph, %{operands: [counter | state], regions: [condition, body]}) do
    if Value.shape(counter) == {} and state?(Enum.map(state, &{Value.type(&1), Value.shape(&1)})) do
      run = &Terms.run(graph, &1, [&2 | @names])

      last =
        Enum.reduce_while(1..5, Terms.integer(graph, counter), fn step, count ->
          with true <- is_integer(count) and run.(condition, count) == [1],
               [next | terms] <- run.(body, count),
               true <- terms == step(step) do
            {:cont, next}
          else
            _other -> {:halt, nil}
          end
        end)

      if is_integer(last) and run.(condition, last) == [0], do: {:ok, last}
    end
  end

  def match(_graph, _loop), do: nil

  defp state?([{{:u, 32}, words} = x, x, {{:u, 32}, keys} = k, k, k, {{:u, 8}, {4}} = r, r]),
    do: Tuple.product(words) > 0 and Tuple.product(keys) > 0

  defp state?(_other), do: false

  defp step(number) do
    {x, y} =
      Enum.reduce(0..3, {:x, :y}, fn round, {x, y} ->
        by = {:widened, {:element, :even, round}}
        left = combine(:shift_left, y, by)
        right = combine(:shift_right_logical, y, combine(:subtract, 32, by))
        sum = combine(:add, x, y)
        {sum, combine(:xor, combine(:or, left, right), sum)}
      end)

    y = combine(:add, y, combine(:add, :k1, number))
    [combine(:add, x, :k0), y, :k1, :k2, :k0, :odd, :even]
  end
end

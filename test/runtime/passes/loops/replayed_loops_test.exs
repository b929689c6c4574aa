defmodule EXLA.Passes.ReplayedLoopsTest do
  use EXLA.PassCase

  alias EXLA.Target

  defp number(n), do: HLO.constant(n, {:s, 32})

  defp iterate(state, times, step) do
    [_count | state] =
      HLO.while([number(0) | state], &HLO.compare(hd(&1), :lt, times), fn [count | state] ->
        [HLO.add(count, 1) | step.(state)]
      end)

    state
  end

  # The gradient of a loop as Nx 1.x writes it. The options change one thing each.
  defp replay(start, gradient, times, step, pull_back, opts \\ []) do
    [steps | _end] = iterate([number(0) | start], times, &[HLO.add(hd(&1), 1) | step.(tl(&1))])

    [steps, number(opts[:first] || 0) | start ++ gradient]
    |> HLO.while(&HLO.compare(hd(&1), :gt, 0), fn [left, done | rest] ->
      {state, gradient} = Enum.split(rest, length(start))
      replays = HLO.compare(done, :lt, HLO.subtract(left, opts[:margin] || 1))
      peek = &if(opts[:peek], do: [HLO.add(hd(&1), left) | tl(&1)], else: &1)
      replayed = [left, HLO.add(done, 1) | peek.(step.(state)) ++ gradient]
      again = if opts[:restart] == false, do: state, else: start

      pulled = [
        HLO.subtract(left, opts[:by] || 1),
        number(0) | again ++ pull_back.(state, gradient)
      ]

      Enum.zip_with(replayed, pulled, &HLO.select(replays, &1, &2))
    end)
    |> Enum.drop(if opts[:state], do: 2, else: 2 + length(start))
  end

  # Each step that is pulled back appends its number as a digit.
  defp digits(times, opts \\ []) do
    append = fn [count], [order] -> [HLO.add(HLO.multiply(order, 10), count)] end
    replay([number(1)], [number(0)], times, &[HLO.add(hd(&1), 1)], append, opts)
  end

  defp lowered, do: [target: %{Target.new(target().platform) | thresholds: :lowered}]
  defp loops(text), do: length(Regex.scan(~r/stablehlo\.while/, text))

  test "the steps are met from the last to the first, however many are kept at a time" do
    for {times, order} <- [{0, 0}, {1, 1}, {3, 321}, {7, 7_654_321}], opts <- [[], lowered()] do
      inputs = [{{:s, 32}, {}, [times]}]

      for fun <- [&digits/1, fn _unused -> digits(times) end] do
        assert fires?(:replayed_loops, inputs, fun, opts)
        assert run(inputs, fun, opts) == [order]
      end
    end
  end

  test "the time grows with the number of steps, and not with its square" do
    count = fn [step], [sum] -> [HLO.add(sum, HLO.remainder(step, 3))] end
    fun = fn -> replay([number(0)], [number(0)], 3_000_000, &[HLO.add(hd(&1), 1)], count) end
    assert run([], fun) == [3_000_000]
  end

  test "it holds back for a loop that counts, restarts or is used in any other way" do
    for opts <- [[first: 1], [margin: 2], [by: 2], [restart: false], [peek: true], [state: true]] do
      refute fires?(:replayed_loops, [], fn -> digits(5, opts) end), inspect(opts)
    end
  end

  describe "a recurrent layer" do
    @steps 7
    @width 8

    defp input(inputs, step),
      do: inputs |> HLO.dynamic_slice([step, number(0)], [1, @width])

    defp advance([step, hidden], inputs, weights) do
      sum = HLO.add(HLO.dot(hidden, weights, contract: {[1], [0]}), input(inputs, step))
      [HLO.add(step, 1), HLO.remainder(sum, 5)]
    end

    defp pull_back(
           [step, hidden] = state,
           [later, of_inputs, of_weights, of_bias],
           inputs,
           weights
         ) do
      gate = HLO.remainder(HLO.add(later, List.last(advance(state, inputs, weights))), 7)
      zeros = HLO.constant(0, {:f, 32}, {@steps, @width})

      [
        HLO.dot(gate, weights, contract: {[1], [1]}),
        HLO.add(of_inputs, HLO.dynamic_update_slice(zeros, gate, [step, number(0)])),
        HLO.add(of_weights, HLO.transpose(HLO.dot(gate, hidden, contract: {[0], [0]}), [1, 0])),
        HLO.add(of_bias, HLO.sum(gate, [0]))
      ]
    end

    defp layer(first, inputs, weights) do
      start = [number(0), first]
      step = &advance(&1, inputs, weights)
      [_step, last] = iterate(start, @steps, step)

      sums =
        for shape <- [{@steps, @width}, {@width, @width}, {@width}],
            do: HLO.constant(0, {:f, 32}, shape)

      replay(start, [last | sums], @steps, step, &pull_back(&1, &2, inputs, weights))
    end

    defp inputs do
      for shape <- [{1, @width}, {@steps, @width}, {@width, @width}],
          do: floats(shape, for(n <- 1..Tuple.product(shape), do: rem(n * n, 11) - 4))
    end

    test "has the same gradient, also in several stretches" do
      assert_rewrites(:replayed_loops, inputs(), &layer/3)
      assert run(inputs(), &layer/3, lowered()) == run(inputs(), &layer/3)
    end

    test "takes one loop each way, with one product in each, and the weights' after them" do
      text = text(inputs(), &layer/3)
      assert loops(text) == 2
      assert length(Regex.scan(~r/dot_general/, text)) == 3
      assert text =~ ~r/dot_general.*tensor<7x[1x]*8xf32>\) -> \(tensor<8x8xf32>/
    end

    test "is not merged with a loop that starts elsewhere" do
      other = fn first, inputs, weights ->
        [_step, last] =
          iterate([number(0), HLO.negate(first)], @steps, &advance(&1, inputs, weights))

        [last | layer(first, inputs, weights)]
      end

      assert loops(text(inputs(), other)) == 3
      assert_rewrites(:replayed_loops, inputs(), other)
    end
  end
end

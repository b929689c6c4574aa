defmodule EXLA.NewerNxTest do
  # What a later version of Nx might give us, made by changing today's expressions.
  use EXLA.NxCase, async: true

  alias Nx.Block

  defp negated(block, inputs \\ & &1) do
    fun = fn x ->
      default = fn _block, x, _other -> Nx.negate(x) end
      default = if match?([_], inputs.([x])), do: &default.(&1, &2, nil), else: default
      Nx.block(block, inputs.([x]), x, default)
    end

    x = Nx.f32([[1, 2], [3, 4]])
    assert numbers(EXLA.jit_apply(fun, [x])) == [-1, -2, -3, -4]
    assert numbers(fun.(Nx.backend_copy(x, EXLA.Backend))) == [-1, -2, -3, -4]
  end

  test "a block that is new gets its default function", do: negated(%URI{})

  test "so does one with a field more or less, or with a new value in a field" do
    for block <- [%Block.CumulativeSum{}, %Block.LinAlg.Cholesky{}],
        do: negated(Map.put(block, :upper, false))

    negated(Map.delete(%Block.CumulativeMax{}, :reverse))
    negated(%Block.CumulativeSum{axis: [0, 1]})
    negated(%Block.CumulativeSum{reverse: :both})
  end

  test "so does one with other operands, options or results" do
    negated(%Block.LinAlg.Cholesky{}, &(&1 ++ &1))
    negated(%Block.LinAlg.Cholesky{}, &(&1 ++ [[upper: true]]))
    for block <- [%Block.LinAlg.Solve{}, %Block.LinAlg.QR{}, %Block.TopK{}], do: negated(block)
  end

  defp refused(message, fun, change) do
    changed = &Map.update!(fun.(&1), :data, change)
    assert_raise ArgumentError, message, fn -> EXLA.jit_apply(changed, [Nx.f32([1, 2])]) end
  end

  test "an operation that is new is refused by name" do
    for fun <- [&Nx.exp/1, &Nx.reduce(&1, 0, fn a, b -> Nx.add(a, b) end)],
        do: refused(~r/cannot compile the operation :novel/, fun, &%{&1 | op: :novel})
  end

  defnp(branching(x), do: if(x[0] > 0, do: x, else: -x))
  defnp(looping(x), do: while(x, x[0] < 9, do: x + 1))
  defp calling(x), do: Nx.runtime_call(Nx.to_template(x), x, fn x, _opts -> x end)

  test "so is one with more or other arguments" do
    syntax = [&branching/1, &looping/1, &calling/1, &hook(&1, :name)]

    for fun <- [&Nx.exp/1, &Nx.reshape(&1, {2, 1}), &Nx.sum/1, (&Nx.cumulative_sum/1) | syntax],
        do:
          refused(~r/operation :\w+ with \d argument/, fun, &%{&1 | args: &1.args ++ [[new: 1]]})

    for fun <- syntax do
      refused(~r/operation :\w+ with arguments of this form/, fun, fn data ->
        %{data | args: Enum.map(data.args, fn _ -> :new end)}
      end)
    end
  end
end

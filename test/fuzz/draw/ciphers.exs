defmodule EXLA.Fuzz.Draw.Ciphers do
  @moduledoc "Threefry's loops as `Nx.Random` writes them. Half have a flaw in one step."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1]
  import EXLA.Fuzz.Draw.Scope

  alias EXLA.Fuzz.Draw.Data
  alias EXLA.Fuzz.Tensor

  @u32 {:u, 32}
  @counter %{type: {:s, 32}, shape: {}}
  @flaws ~w(steps start rounds width mix schedule turns columns)a

  def cipher(_x) do
    ensure(get(:depth) == 0)
    flaw = if chance?(0.5), do: random(@flaws)
    {rows, columns} = shape = {random([1, 1, 3]), random([1, 2, 3, 70])}
    keys = for _ <- 1..3, do: rough(if(flaw == :columns, do: {1, columns}, else: {rows, 1}))
    state = words(shape, keys) ++ keys ++ [rotations(), rotations()]

    body = function([@counter | state], :closed, &step(&1, flaw))
    first = if flaw == :start, do: 0, else: 1
    limit = first + if(flaw == :steps, do: random([4, 6]), else: 5)
    [x, y | _] = results = loop(first, limit, state, body)

    if chance?(0.7),
      do: emit(:concatenate, [random([[x, y], [x, y], [y, x]]), [axis: random(0..1)]]),
      else: random(results)
  end

  defp rough(shape), do: input(Data.tensor(%{type: @u32, shape: shape}, :rough))

  defp rotations do
    amounts = for _ <- 1..4, do: random([random(1..31), random(1..31), random([0, 32, 33, 255])])
    input(Tensor.new(amounts, %{type: {:u, 8}, shape: {4}}))
  end

  defp words({rows, columns} = shape, keys) do
    if chance?(0.7) do
      counters = emit(:iota, [{2 * rows, columns}, [axis: random([nil, nil, 0, 1]), type: @u32]])

      for {key, half} <- Enum.with_index(Enum.take(keys, 2)) do
        taken = if key.shape == {rows, 1}, do: random([1, 1, rows]), else: rows
        part = emit(:slice, [counters, [half * rows, 0], [taken, columns], [strides: [1, 1]]])
        emit(:add, Enum.shuffle([part, key]))
      end
    else
      [rough(shape), rough(shape)]
    end
  end

  defp step([number, x, y, k0, k1, k2, even, odd], flaw) do
    round = function([@counter, x, y, even], :closed, &round(&1, flaw))
    [x, y, _table] = loop(0, if(flaw == :rounds, do: 3, else: 4), [x, y, even], round)
    y = emit(:add, [emit(:add, [k1, emit(:as_type, [number, @u32])]), y])
    keys = if flaw == :schedule, do: [k2, k0, k1], else: [k1, k2, k0]
    [emit(:add, [k0, x]), y | keys] ++ if(flaw == :turns, do: [even, odd], else: [odd, even])
  end

  defp round([index, x, y, table], flaw) do
    by = emit(:as_type, [emit(:slice, [table, [index], [1], [strides: [1]]]), @u32])
    rest = emit(:subtract, [constant(if(flaw == :width, do: 31, else: 32), @u32), by])
    rotated = emit(:bitwise_or, [emit(:left_shift, [y, by]), emit(:right_shift, [y, rest])])
    sum = emit(:add, [x, y])
    [sum, emit(if(flaw == :mix, do: :add, else: :bitwise_xor), [rotated, sum]), table]
  end

  defp loop(first, limit, state, body) do
    [first, limit] = Enum.map([first, limit], &constant(&1, @counter.type))
    emit_all(:while, [first, limit, {:less, 1}, state, body])
  end
end

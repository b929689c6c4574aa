defmodule Bench.Cases.Loops do
  @moduledoc "Loops that XLA, left to itself, would have copy a tensor in every step."

  import Nx.Defn

  @type row :: %{name: String.t(), target_ms: number(), prepare: (-> (-> term()))}

  @steps 100_000

  @spec rows() :: [row()]
  def rows do
    [
      row("100,000 steps, put_slice in the first branch", 2, &first_branch/1, &buffer/0),
      row("100,000 steps, put_slice in both branches", 2, &both_branches/1, &buffer/0),
      row("100,000 steps, indexed_add in a branch", 2, &added/1, &buffer/0),
      row("100,000 steps, a swap in a branch", 2, &bubble/1, &buffer/0),
      row("400 vectorized loops over one table of 20,000", 40, &walk/2, &starts_and_table/0)
    ]
  end

  defp row(name, target_ms, fun, inputs) do
    prepare = fn ->
      {compiled, inputs} = {EXLA.jit(fun), Nx.with_default_backend(EXLA.Backend, inputs)}
      tap(fn -> compiled |> apply(inputs) |> Nx.to_binary() end, & &1.())
    end

    %{name: name, target_ms: target_ms, prepare: prepare}
  end

  defp buffer, do: [Nx.sin(Nx.iota({@steps}))]

  defp starts_and_table,
    do: [Nx.vectorize(Nx.broadcast(0, {400}), :start), Nx.broadcast(1, {20_000})]

  defnp(put(b, i, value), do: Nx.put_slice(b, [i], Nx.reshape(value, {1})))

  defnp each_step(b, step) do
    {_i, b} = while({i = 0, b}, i < @steps, do: {i + 1, step.(b, i)})
    b
  end

  defnp first_branch(b) do
    each_step(b, fn b, i -> if b[i] >= 0, do: put(b, i, 1.0), else: b end)
  end

  defnp both_branches(b) do
    each_step(b, fn b, i -> if b[i] >= 0, do: put(b, i, 2 * b[i]), else: put(b, i - 1, b[i]) end)
  end

  defnp added(b) do
    each_step(b, fn b, i -> if b[i] >= 0, do: Nx.indexed_add(b, Nx.new_axis(i, 0), 1), else: b end)
  end

  defnp bubble(b) do
    each_step(b, fn b, i ->
      if b[i] > b[i + 1], do: b |> put(i, b[i + 1]) |> put(i + 1, b[i]), else: b
    end)
  end

  defnp walk(start, table) do
    {i, _table} = while({i = start, table}, i < 10, do: {i + table[i], table})
    i
  end
end

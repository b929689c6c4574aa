defmodule Bench.Nx do
  @moduledoc "The rows for what a call costs through Nx."

  import Bench.Table, only: [timed: 1]

  alias Bench.Jax

  @spec rows() :: [Bench.Table.row()]
  def rows do
    [
      {"tiny function from `EXLA.compile`", {:ratio, 0.7},
       &tiny(&1, fn f, x -> EXLA.compile(f, [x]) end)},
      {"tiny function through `EXLA.jit`", {:ratio, 0.9}, &tiny(&1, fn f, _x -> EXLA.jit(f) end)},
      {"tiny eager `Nx.add`", {:ratio, 0.3}, &eager/1},
      {"eager `Nx.iota` and `Nx.sum` on a new shape", {:seconds, 100.0e-6}, &new_shape/1},
      {"eager `Nx.pow(m, 2)` on 2000x2000, against `Nx.multiply(m, m)`", {:ratio, 2.0}, &power/1},
      {"compiled call with 200 small tensors in and out", {:ratio, 1.0}, &many/1}
    ]
  end

  defp tiny(jax, compile) do
    x = tensor(2)
    square = compile.(&Nx.multiply(&1, &1), x)
    against(jax, "tiny", [x], fn -> square.(x) end)
  end

  defp eager(jax) do
    {x, y} = {tensor(2), tensor(2)}
    against(jax, "add", [x, y], fn -> Nx.add(x, y) end)
  end

  # Of 4^5 shapes, each with its own set of the 2^5 axes.
  defp new_shape(_jax) do
    work = fn ->
      shape = List.to_tuple(for _ <- 1..5, do: :rand.uniform(4))
      axes = Enum.filter(0..4, fn _axis -> :rand.uniform(2) == 1 end)
      shape |> Nx.iota(type: :f32, backend: EXLA.Backend) |> Nx.sum(axes: axes)
    end

    {timed(work), nil}
  end

  defp power(_jax) do
    m = Nx.iota({2000, 2000}, type: :f32, backend: EXLA.Backend)
    {timed(fn -> Nx.pow(m, 2) end), timed(fn -> Nx.multiply(m, m) end)}
  end

  defp many(jax) do
    tensors = List.to_tuple(for _ <- 1..200, do: tensor(16))
    double = fn all -> Nx.Defn.Composite.traverse(all, &Nx.multiply(&1, 2)) end
    compiled = EXLA.compile(double, [tensors])
    against(jax, "many", Tuple.to_list(tensors), fn -> compiled.(tensors) end)
  end

  defp tensor(size), do: Nx.tensor(for(_ <- 1..size, do: :rand.normal()), backend: EXLA.Backend)

  defp against(jax, workload, inputs, call) do
    buffers = &Enum.map(Nx.Defn.Composite.flatten_list(&1), fn tensor -> tensor.data.buffer end)
    {timed(call), Jax.side(jax, workload, buffers.(inputs), buffers.([call.()]))}
  end
end

defmodule Bench.Cases.Reductions do
  @moduledoc "Reductions and windows that XLA, left to itself, is slow to run or to compile."

  @type row :: %{name: String.t(), target_ms: number(), prepare: (-> (-> term()))}

  @square {2000, 2000}

  @spec rows() :: [row()]
  def rows do
    [
      row("reduce_max along the rows of 2000x2000", 3, @square, &Nx.reduce_max(&1, axes: [1])),
      row("argmax along the rows of 2000x2000", 3, @square, &Nx.argmax(&1, axis: 1)),
      row("argmin down the columns of 2000x2000", 3, @square, &Nx.argmin(&1, axis: 0)),
      row("logsumexp along the rows of 2000x2000", 3, @square, &Nx.logsumexp(&1, axes: [1])),
      row("log_softmax along the rows of 2000x2000", 3, @square, &log_softmax/1),
      row("argmax of 49,152 logits", 0.1, {1, 49_152}, &Nx.argmax(&1, axis: 1)),
      row("ResNet-50's max pool, channels last", 1, {1, 112, 112, 64}, &max_pool(&1, [1, 2])),
      row("ResNet-50's max pool, channels first", 1, {1, 64, 112, 112}, &max_pool(&1, [2, 3])),
      row("ResNet-50's final mean", 1, {1, 7, 7, 2048}, &Nx.mean(&1, axes: [1, 2])),
      %{name: "First call of window_sum on a broadcast", target_ms: 400, prepare: &first_call/0}
    ]
  end

  defp row(name, target_ms, shape, fun) do
    prepare = fn ->
      {compiled, x} = {EXLA.jit(fun), Nx.sin(Nx.iota(shape, backend: EXLA.Backend))}
      tap(fn -> Nx.to_binary(compiled.(x)) end, & &1.())
    end

    %{name: name, target_ms: target_ms, prepare: prepare}
  end

  # As Axon writes it.
  defp log_softmax(x) do
    shifted = Nx.subtract(x, Nx.reduce_max(x, axes: [1], keep_axes: true))
    sums = Nx.sum(Nx.exp(shifted), axes: [1], keep_axes: true)
    sums |> Nx.log() |> Nx.negate() |> Nx.add(shifted)
  end

  defp max_pool(x, axes) do
    along = fn moving, still ->
      for axis <- 0..3, do: if(axis in axes, do: moving, else: still)
    end

    opts = [strides: along.(2, 1), padding: along.({1, 1}, {0, 0})]
    Nx.window_max(x, List.to_tuple(along.(3, 1)), opts)
  end

  # A new constant makes a program that no cache has.
  defp first_call do
    call = fn ->
      <<bits::23, _rest::1>> = :rand.bytes(3)
      filled = fn -> Nx.broadcast(1 + bits / 2 ** 23, {8, 56, 56, 64}) end
      Nx.to_binary(EXLA.jit(fn -> Nx.window_sum(filled.(), {1, 3, 3, 1}, padding: :same) end).())
    end

    tap(call, & &1.())
  end
end

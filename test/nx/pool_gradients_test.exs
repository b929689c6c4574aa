defmodule EXLA.NxPoolGradientsTest do
  use EXLA.NxCase, async: true

  @moduletag :host

  test "the gradient of a pool is rewritten, and is Nx's" do
    x = {2, 6, 6, 6} |> Nx.iota(type: :f32) |> Nx.multiply(7) |> Nx.remainder(11)

    for pool <- [
          &Nx.window_max(&1, {1, 2, 2, 1}, strides: [1, 2, 2, 1]),
          &Nx.window_max(&1, {1, 1, 3, 3}, strides: [1, 1, 2, 2], padding: :same),
          &Nx.window_min(&1, {1, 3, 3, 1}, strides: [1, 2, 2, 1]),
          &Nx.window_mean(&1, {1, 2, 2, 1}, strides: [1, 2, 2, 1]),
          &Nx.window_sum(&1, {1, 1, 4, 4}, strides: [1, 1, 4, 4])
        ] do
      gradient = fn x -> Nx.Defn.grad(x, &Nx.sum(Nx.pow(pool.(&1), 2))) end
      observe = fn pass, graph -> send(self(), {pass, graph}) end
      EXLA.jit_apply(gradient, [x], observe: observe, cache: false)

      assert_received {:pool_gradients, graph}
      refute :select_and_scatter in graph.names
      assert_as_evaluated(gradient, [x])
    end
  end
end

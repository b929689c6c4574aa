defmodule EXLA.Passes.Kernels.Fourier do
  @moduledoc false
  # Calls the kernel for Fourier transforms. It takes real signals as they are, works along any axis,
  # and writes only the first frequencies if a slice keeps no others, as in `Nx.rfft/2`.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Pass, Target}
  alias EXLA.Pass.Monoid
  alias EXLA.StableHLO.{Kernels, Shaping, Value}

  @least 4096
  @shortest 16
  # The kernel keeps its plans, which for a longer signal would take too much memory.
  @longest 2 ** 19

  @impl true
  def run(graph, target) do
    graph
    |> Pass.rewrite_each([:slice], __MODULE__, &first_frequencies(&1, &2, target))
    |> Pass.rewrite_each([:composite], __MODULE__, fn x, _graph ->
      call(x, hd(x.results), target)
    end)
  end

  defp first_frequencies(%{operands: [x], results: [kept], attributes: attributes}, graph, target) do
    with [_only] <- Graph.users(graph, x),
         %{attributes: [{:kind, :fourier} | opts]} = transform <- Graph.producer(graph, x),
         true <-
           Enum.all?(attributes[:start_indices], &(&1 == 0)) and
             Enum.all?(attributes[:strides], &(&1 == 1)),
         true <-
           List.delete_at(Value.dims(x), opts[:axis]) ==
             List.delete_at(Value.dims(kept), opts[:axis]),
         do: call(transform, kept, target),
         else: (_other -> nil)
  end

  defp call(%{attributes: [{:kind, :fourier} | opts], operands: [x]}, result, target) do
    {axis, config} = Keyword.pop!(opts, :axis)

    if min(Value.size(x), Value.size(result)) >= Target.least(target, @least) and
         opts[:length] in Target.least(target, @shortest)..@longest do
      {outer, inner} = Monoid.around(x, [axis])
      stacked = &Value.resized(&1, [outer, elem(Value.shape(&1), axis), inner])

      [spectrum] =
        Kernels.call(
          "exla_fourier",
          [Shaping.reshape(x, stacked.(x).shape)],
          [stacked.(result)],
          config
        )

      Shaping.reshape(spectrum, Value.shape(result))
    end
  end

  defp call(_other, _result, _target), do: nil
end

defmodule EXLA.Passes.Kernels.Fourier do
  @moduledoc false
  # Calls the kernel for Fourier transforms. It takes real signals as they are, and works along any axis.
  # It writes only the first frequencies if a slice keeps no others, as in `Nx.rfft/2`, and reads only
  # those if the others are their mirror images, as in `Nx.irfft/2`.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Pass, Target}
  alias EXLA.Pass.Monoid
  alias EXLA.StableHLO.{Constants, Elementwise, Kernels, Shaping, Value}

  @least 4096
  # The kernel keeps its plans, which for a longer signal would take too much memory.
  @longest 2 ** 19

  @impl true
  def run(graph, target) do
    graph
    |> Pass.rewrite_each([:slice, :real], __MODULE__, &with_user(&1, &2, target))
    |> Pass.rewrite_each([:composite], __MODULE__, fn
      %{attributes: [{:kind, :fourier} | opts], operands: [x], results: [result]}, _graph ->
        long(x, result, opts, target) || call(x, result, opts, target)

      _other, _graph ->
        nil
    end)
  end

  defp with_user(%{operands: [spectrum], results: [result]} = user, graph, target) do
    with [_only] <- Graph.users(graph, spectrum),
         %{attributes: [{:kind, :fourier} | opts], operands: [x]} <-
           Graph.producer(graph, spectrum),
         %Value{} = x <- needed(user, x, opts, graph),
         do: call(x, result, opts, target),
         else: (_other -> nil)
  end

  # What the kernel needs of `x` to stand for the user too, if it can.
  defp needed(%{name: :slice} = slice, x, opts, _graph), do: run_from?(slice, opts[:axis], 0) && x

  defp needed(%{name: :real}, x, opts, graph) do
    axis = opts[:axis]
    producer = &Graph.producer(graph, &1)

    with true <- opts[:inverse] and opts[:length] == elem(Value.shape(x), axis),
         %{name: :concatenate, operands: [half, mirror], attributes: [dimension: ^axis]} <-
           producer.(x),
         true <- elem(Value.shape(half), axis) == div(opts[:length], 2) + 1,
         %{name: :reverse, operands: [conjugate], attributes: [dimensions: [^axis]]} <-
           producer.(mirror),
         %{name: :complex, operands: [real, negated]} <- producer.(conjugate),
         %{name: :negate, operands: [imag]} <- producer.(negated),
         %{name: :real, operands: [part]} <- producer.(real),
         %{name: :imag, operands: [^part]} <- producer.(imag),
         %{name: :slice, operands: [^half]} = slice <- producer.(part),
         do: run_from?(slice, axis, 1) && half
  end

  # Whether a slice keeps neighbours from `first` on along an axis, and all along the others.
  defp run_from?(%{operands: [x], results: [kept], attributes: attributes}, axis, first) do
    Enum.at(attributes[:start_indices], axis) == first and
      Enum.all?(attributes[:strides], &(&1 == 1)) and
      List.delete_at(Value.dims(x), axis) == List.delete_at(Value.dims(kept), axis)
  end

  defp call(x, result, opts, target) do
    {axis, config} = Keyword.pop!(opts, :axis)

    if min(Value.size(x), Value.size(result)) >= Target.least(target, @least) and
         opts[:length] in 2..@longest do
      {outer, inner} = Monoid.around(x, [axis])
      stacked = &[outer, elem(Value.shape(&1), axis), inner]
      emit(x, stacked.(x), result, stacked.(result), config)
    end
  end

  # A long signal is taken as a matrix that is as square as can be.
  defp long(x, result, opts, target) do
    {axis, config} = Keyword.pop!(opts, :axis)
    length = opts[:length]

    with true <- Value.size(x) > 0 and length > Target.least(target, @longest, 16),
         {outer, 1} <- Monoid.around(x, [axis]),
         rows = Enum.find(trunc(:math.sqrt(length))..1//-1, &(rem(length, &1) == 0)),
         columns when columns <= @longest <- div(length, rows) do
      amounts = Enum.with_index(Value.dims(x), &{0, if(&2 == axis, do: length - &1, else: 0), 0})

      x
      |> Elementwise.convert(Value.type(result))
      |> Shaping.pad(Constants.constant(0, Value.type(result)), amounts)
      |> emit([outer, rows, columns], result, [outer, columns, rows], [long: true] ++ config)
    else
      _other -> nil
    end
  end

  defp emit(x, sizes, result, result_sizes, config) do
    operand = Shaping.reshape(x, List.to_tuple(sizes))

    [values] =
      Kernels.call("exla_fourier", [operand], [Value.resized(result, result_sizes)], config)

    Shaping.reshape(values, Value.shape(result))
  end
end

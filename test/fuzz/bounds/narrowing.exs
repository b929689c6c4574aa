defmodule EXLA.Fuzz.Bounds.Narrowing do
  @moduledoc """
  What the option `:weights` may do to the factors of a product, as radii of their elements.

  A weight may move to the nearest number of its narrow form, and no further. The data on the left
  keep all their bits, or 16 beside `:int8`. So a product that narrows its data misses the bound.
  """

  import EXLA.Fuzz.Number, only: [is_narrow_float: 1, nearest: 2]
  import EXLA.Fuzz.Radius, only: [is_exact: 1, between: 2, bounded: 1]

  alias EXLA.Fuzz.Tensor

  @least_weights 65_536
  @weight_levels 127
  @data_levels 32_767

  # Dividing by a scale and multiplying by it again both round.
  @scaling 4 * 2.0 ** -23

  @doc "The arguments of an operation, in a program that is compiled with these options."
  def blur(name, %{type: type}, args, options) when type == {:f, 32} or is_narrow_float(type) do
    with form when form in [:bf16, :int8] <- options[:weights],
         {position, data_axes, weight_axes} <- factors(name, args),
         weights = Enum.at(args, position),
         true <- options[:thresholds] == :lowered or Tensor.count(weights) >= @least_weights do
      args
      |> List.update_at(0, &data(form, &1, data_axes))
      |> List.replace_at(position, weights(form, weights, weight_axes))
    else
      _exact -> args
    end
  end

  def blur(_name, _out, args, _options), do: args

  # Where the weights are among the arguments, and the axes of each factor that share a scale.
  defp factors(:dot, [_x, [_ | _] = left, [], _weights, right, []]), do: {3, left, right}

  defp factors(:conv, [_x, kernel, opts]) do
    [_batch, channels | _spatial] = opts[:input_permutation]
    [_outputs, inputs | window] = opts[:kernel_permutation]
    if Enum.all?(window, &(elem(kernel.shape, &1) == 1)), do: {1, [channels], [inputs]}
  end

  defp factors(_name, _args), do: nil

  defp data(:bf16, x, _axes), do: x

  defp data(:int8, x, axes),
    do: widen(x, axes, fn _value, _radius, extent -> extent * (0.5 / @data_levels + @scaling) end)

  defp weights(:bf16, x, _axes) do
    widen(x, [], fn
      value, _radius, _extent when is_atom(value) ->
        0

      value, radius, _extent when is_exact(radius) ->
        between(value * 1.0, nearest(value, {:bf, 16}))

      _value, _radius, extent ->
        extent * 2.0 ** -8
    end)
  end

  defp weights(:int8, x, axes) do
    exact? = Tensor.exact?(x)

    widen(x, axes, fn value, _radius, extent ->
      level = if extent == 0, do: 0, else: value / extent * @weight_levels
      distance = if exact?, do: abs(level - round(level)), else: 0.5
      extent / @weight_levels * distance + abs(value) * @scaling
    end)
  end

  # `fun` also gets the greatest size of the elements that differ from this one only along `axes`.
  defp widen(x, axes, fun) do
    groups = Enum.zip(groups(x, axes), Tensor.elements(x))

    extents =
      Enum.reduce(groups, %{}, fn {group, {value, radius}}, extents ->
        size = if is_atom(value), do: :infinity, else: bounded(fn -> abs(value) + radius end)
        Map.update(extents, group, size, &max(&1, size))
      end)

    radii =
      for {group, {value, radius}} <- groups,
          do: bounded(fn -> radius + fun.(value, radius, extents[group]) end)

    %{x | radii: radii}
  end

  defp groups(x, axes) do
    x
    |> Tensor.dims()
    |> Enum.with_index()
    |> Enum.reduce([0], fn {dim, axis}, groups ->
      for group <- groups,
          index <- 0..(dim - 1)//1,
          do: if(axis in axes, do: group, else: group * dim + index)
    end)
  end
end

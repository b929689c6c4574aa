defmodule EXLA.Fuzz.Bounds.Narrowing do
  @moduledoc """
  What the option `:weights` may do to the factors of a product, as radii of their elements.

  A weight may move to the nearest number of its narrow form, and no further. The data on the left
  keep all their bits beside `:bf16`. Beside integers they keep 8, and 16 in a row with outliers.
  So a product that takes its data for weights misses the bound.
  """

  import EXLA.Fuzz.Number, only: [is_narrow_float: 1, nearest: 2]
  import EXLA.Fuzz.Radius, only: [is_exact: 1, between: 2, bounded: 1]

  alias EXLA.Fuzz.{Radius, Tensor}

  @least_weights 65_536
  @weight_levels 127
  @byte_levels 127
  @data_levels 32_000
  @group 32

  # Dividing by a scale and multiplying by it again both round.
  @scaling 4 * 2.0 ** -23

  @doc "The arguments of an operation, in a program that is compiled with these options."
  def blur(name, %{type: type}, args, options) when type == {:f, 32} or is_narrow_float(type) do
    blurred = blur_weights(name, args, options)

    if name == :dot and options[:weights] != nil and mix?(args),
      do: in_bf16(blurred),
      else: blurred
  end

  def blur(_name, _out, args, _options), do: args

  # An attention with as many keys as queries may round its probabilities and values.
  defp mix?([x, contract, batch | _values]) do
    [keys, heads] = for axes <- [contract, batch], do: Enum.product(sizes(x, axes))
    Tensor.count(x) == heads * keys * keys and not Tensor.exact?(x)
  end

  defp in_bf16(args) do
    rounding = fn value, _radius, size -> if is_atom(value), do: 0, else: size * 2.0 ** -8 end
    Enum.reduce([0, 3], args, &List.update_at(&2, &1, fn x -> widen(x, [], rounding) end))
  end

  defp blur_weights(name, args, options) do
    with form when form in [:bf16, :int8, :int4] <- options[:weights],
         {position, data_axes, weight_axes} <- factors(name, args),
         weights = Enum.at(args, position),
         windows? = name == :conv and not pointwise?(weights, List.last(args), weight_axes),
         true <- options[:thresholds] == :lowered or Tensor.count(weights) >= @least_weights,
         true <-
           form == :bf16 or not windows? or rem(hd(sizes(weights, weight_axes)), @group) == 0 do
      form = if windows? and form == :int4, do: :int8, else: form

      args
      |> List.update_at(0, &data(form, &1, data_axes, not windows?))
      |> List.replace_at(position, weights(form, weights, weight_axes))
    else
      _exact -> args
    end
  end

  # Where the weights are among the arguments, and the axes of each factor that share a scale.
  defp factors(:dot, [_x, [_ | _] = left, [], _weights, right, []]), do: {3, left, right}

  defp factors(:conv, [_x, _kernel, opts]) do
    [_batch, channels | _spatial] = opts[:input_permutation]
    [_outputs, inputs | window] = opts[:kernel_permutation]
    {1, [channels], [inputs | window]}
  end

  defp factors(_name, _args), do: nil

  # Such a convolution is a product.
  defp pointwise?(kernel, opts, [_inputs | window]) do
    ones = sizes(kernel, window) ++ opts[:strides] ++ opts[:input_dilation]
    Enum.all?(ones, &(&1 == 1)) and Enum.all?(opts[:padding], &(&1 == {0, 0}))
  end

  defp sizes(x, axes), do: Enum.map(axes, &elem(x.shape, &1))

  defp data(:bf16, x, _axes, _rows?), do: x

  # Without VNNI, `:int8` has 16 bits at one scale for the whole row. A convolution looks for
  # outliers in whole lines of its images, and not in the `rows?` of single pixels.
  defp data(_integers, x, axes, rows?) do
    places = places(x, axes)
    extents = extents(places, x)
    spoilt = if rows?, do: spoilt_rows(places, x, extents), else: []

    radii =
      Radius.each(places, Tensor.elements(x), fn {row, _group} = place, {_value, radius} ->
        bounded(fn ->
          coarse = if row in spoilt, do: 0, else: extents[place] * 0.5 / @byte_levels
          radius + coarse + extents[row] * (0.5 / @data_levels + @scaling)
        end)
      end)

    %{x | radii: radii}
  end

  # Those whose bytes would err by twice as much as the kernel accepts.
  defp spoilt_rows(places, x, extents) do
    rows = Enum.group_by(Enum.zip(places, Tensor.elements(x)), &elem(elem(&1, 0), 0))

    for {row, elements} <- rows,
        Tensor.exact?(x) and is_number(extents[row]) and extents[row] > 0,
        sizes = for({_place, {value, _radius}} <- elements, value != 0, do: :math.log(abs(value))),
        sizes != [],
        groups = for({place, _element} <- elements, uniq: true, do: place),
        noise = :math.sqrt(mean(Enum.map(groups, &((extents[&1] / extents[row]) ** 2))) / 12),
        :math.log(noise / @byte_levels * 4) + :math.log(extents[row]) > mean(sizes),
        do: row
  end

  defp mean(numbers), do: Enum.sum(numbers) / length(numbers)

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

  # A scale that serves the rest of a group better may clip its largest by over a fifth.
  defp weights(:int4, x, axes) do
    places = places(x, axes)
    extents = extents(places, x)

    radii =
      Radius.each(places, Tensor.elements(x), fn {column, _group} = place, {_value, radius} ->
        bounded(fn -> radius + extents[place] * 0.3 + extents[column] * @scaling end)
      end)

    %{x | radii: radii}
  end

  # `fun` also gets the greatest size of the elements that differ from this one only along `axes`.
  defp widen(x, axes, fun) do
    places = places(x, axes)
    extents = extents(places, x)

    radii =
      Radius.each(places, Tensor.elements(x), fn {line, _group}, {value, radius} ->
        bounded(fn -> radius + fun.(value, radius, extents[line]) end)
      end)

    %{x | radii: radii}
  end

  # Of each line, and of each place.
  defp extents(places, x) do
    for {{line, _group} = place, {value, radius}} <- Enum.zip(places, Tensor.elements(x)),
        size = if(is_atom(value), do: :infinity, else: bounded(fn -> abs(value) + radius end)),
        key <- [line, place],
        reduce: %{} do
      extents -> Map.update(extents, key, size, &max(&1, size))
    end
  end

  # For each element, its line along `axes` and its group in that line.
  defp places(x, axes) do
    dims = Tensor.dims(x)
    sizes = Enum.map(axes, &Enum.at(dims, &1))
    strides = Map.new(Enum.with_index(axes, &{&1, Enum.product(Enum.drop(sizes, &2 + 1))}))

    dims
    |> Enum.with_index()
    |> Enum.reduce([{0, 0}], fn {dim, axis}, places ->
      for {line, along} <- places, index <- 0..(dim - 1)//1 do
        if axis in axes,
          do: {line, along + index * strides[axis]},
          else: {line * dim + index, along}
      end
    end)
    |> Enum.map(fn {line, along} -> {line, div(along, @group)} end)
  end
end

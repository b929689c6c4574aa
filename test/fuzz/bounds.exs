defmodule EXLA.Fuzz.Bounds do
  @moduledoc """
  Gives each element of a result its `EXLA.Fuzz.Radius`, by the kind of the operation.

  Operations have the names and arguments of `EXLA.Ops`. The `:aid` of an `EXLA.Fuzz.Reference`
  computes one, without radii.
  """

  import EXLA.Fuzz.Number, except: [finite?: 1]
  import EXLA.Fuzz.Radius

  alias EXLA.Fuzz.Bounds.{Accumulation, Elementwise, Sums}
  alias EXLA.Fuzz.Tensor

  @elementwise Elementwise.names()
  @moving ~w(iota eye reshape squeeze broadcast transpose reverse pad concatenate stack slice
             put_slice take take_along_axis gather indexed_put)a
  @sums ~w(sum window_sum cumulative_sum indexed_add window_scatter_max window_scatter_min)a
  @products ~w(product window_product cumulative_product)a
  @choosing ~w(argmax argmin argsort all any)a
  @extremes %{
    reduce_max: :reduce_max,
    reduce_min: :reduce_max,
    window_max: :window_max,
    window_min: :window_max,
    cumulative_max: :cumulative_max,
    cumulative_min: :cumulative_max
  }

  # The position of the argument that says where to read or write.
  @index_positions Map.merge(
                     Map.new(
                       ~w(slice put_slice take take_along_axis gather indexed_put indexed_add)a,
                       &{&1, 1}
                     ),
                     %{window_scatter_max: 0, window_scatter_min: 0}
                   )

  def attach(result, name, args, %{aid: run, options: options}) do
    error = options && Sums.error(name, result, args)
    {indices, data} = List.pop_at(args, Map.get(@index_positions, name, length(args)), [])

    rerun = fn name, measure ->
      measured = Tensor.map_in(data, &Tensor.measure(&1, measure))
      position = @index_positions[name]
      args = if position, do: List.insert_at(measured, position, indices), else: measured
      run.(name, %{type: {:f, 64}, shape: result.shape}, args).values
    end

    radii =
      cond do
        not Enum.all?(Tensor.all_in([indices]), &Tensor.exact?/1) ->
          everywhere(result, :infinity)

        name in @elementwise ->
          Elementwise.radii(name, result, args, run)

        name in [:select, :clip] ->
          radii(name, result, args, nil)

        name in @moving ->
          moved(name, result, Tensor.all_in(data), rerun)

        is_integral(result.type) or name in @choosing ->
          all_or_nothing(result, args)

        error ->
          Accumulation.sum(result, Tensor.all_in(data), kind(name), &rerun.(name, &1), error)

        true ->
          radii(name, result, Tensor.all_in(data), &rerun.(@extremes[name] || name, &1))
      end

    radii = if undefined?(name, result, args), do: everywhere(result, :infinity), else: radii
    settled(%{result | radii: radii})
  end

  def settled(%{type: type} = tensor),
    do: %{tensor | radii: Enum.zip_with(tensor.radii, tensor.values, &settled(&1, &2, type))}

  @doc "The arguments of an operation, as if their elements were exact."
  def without_radii(args), do: Tensor.map_in(args, &settled(Tensor.new(&1.values, &1)))

  @doc "For a solver, whose error depends on how well the matrix is conditioned."
  def solved(result, operands) do
    if Enum.all?(operands, &Tensor.exact?/1) and Enum.all?([result | operands], &moderate?/1) do
      size = Enum.reduce(result.values, 1, &max(size(&1), &2))
      units = if is_narrow_float(result.type), do: 2, else: 1024
      radius = if is_integral(result.type), do: 0, else: units * unit(size, result.type)
      settled(%{result | radii: everywhere(result, radius)})
    else
      Tensor.unknown(result)
    end
  end

  defp moderate?(tensor),
    do:
      Tensor.finite?(tensor) and Enum.all?(tensor.values, &(bounded(fn -> size(&1) end) < 1.0e9))

  defp everywhere(result, radius), do: for(_ <- result.values, do: radius)

  # The zeros of padding may or may not be multiplied by an infinity. Complex infinities have no standard.
  defp undefined?(name, result, args) do
    (name in [:conv, :fft, :ifft] or
       (is_complex(result.type) and name in [:dot | @products])) and
      not Enum.all?(Tensor.all_in(args), &Tensor.finite?/1)
  end

  defp all_or_nothing(result, args),
    do:
      everywhere(
        result,
        if(Enum.all?(Tensor.all_in(args), &Tensor.exact?/1), do: 0, else: :infinity)
      )

  defp moved(name, result, operands, rerun) do
    if Enum.all?(operands, fn x -> Enum.all?(x.radii, &(&1 == 0)) end),
      do: everywhere(result, 0),
      else: name |> rerun.(fn _x, radius -> radius end) |> converted(result, operands)
  end

  # A conversion on the way can round the ends of an interval outwards.
  defp converted(radii, %{type: type} = result, operands) do
    if is_integral(type) or Enum.all?(operands, &(&1.type == type)) do
      radii
    else
      each(radii, result.values, fn
        radius, _value when is_exact(radius) -> radius
        radius, value -> bounded(fn -> radius + unit(size(value) + radius, type) end)
      end)
    end
  end

  defp radii(:select, result, [_predicate | choices] = operands, _rerun) do
    operands
    |> Enum.map(&Tensor.elements(&1, result.shape))
    |> Enum.zip_with(fn
      [{_, radius}, _, _] when not is_exact(radius) ->
        :infinity

      [{predicate, _}, {_, r}, {_, s}] ->
        if Enum.all?(parts(predicate), &(&1 == 0)), do: s, else: r
    end)
    |> converted(result, choices)
  end

  defp radii(:clip, result, operands, _rerun) do
    operands
    |> Enum.map(&Tensor.elements(&1, result.shape))
    |> Enum.zip_with(fn row -> row |> Enum.map(&elem(&1, 1)) |> Enum.max() end)
    |> Enum.map(&max(&1, either_zero()))
    |> converted(result, operands)
  end

  defp radii(:sort, result, [x], _rerun), do: everywhere(result, Enum.max(x.radii, fn -> 0 end))

  defp radii(name, result, [x], rerun) when is_map_key(@extremes, name) do
    least = if -0.0 in x.values, do: either_zero(), else: 0

    if Enum.all?(x.radii, &(&1 == 0)),
      do: everywhere(result, least),
      else:
        Enum.map(rerun.(fn _x, r -> r end), &if(&1 == :neg_infinity, do: 0, else: max(&1, least)))
  end

  # The initial value is also the padding, and decides where the sums go.
  defp radii(name, result, [source, initial], _rerun)
       when name in [:window_scatter_max, :window_scatter_min] do
    if Tensor.exact?(initial),
      do:
        Accumulation.sum(
          result,
          [source, initial],
          :linear,
          &total(result, [source, initial], &1)
        ),
      else: everywhere(result, :infinity)
  end

  defp radii(name, result, operands, rerun) when name in @sums or name in [:dot, :conv],
    do: Accumulation.sum(result, operands, kind(name), rerun)

  defp radii(name, result, operands, rerun) when name in @products,
    do: Accumulation.product(result, operands, rerun)

  # The twiddle factors are never exact, and Nx clears what is under 1.0e-10.
  defp radii(name, result, [x], _rerun) when name in [:fft, :ifft] do
    blurred = %{x | radii: Enum.map(x.radii, &max(&1, 1.0e-9))}
    radii = Accumulation.sum(result, [blurred], :linear, &total(result, [blurred], &1))
    Enum.map(radii, &bounded(fn -> 8 * &1 end))
  end

  defp radii(:triangular_solve, result, operands, _rerun), do: solved(result, operands).radii

  defp kind(name), do: if(name in [:dot, :conv], do: :bilinear, else: :linear)

  # As if every element went into every result.
  defp total(result, operands, measure) do
    values = Enum.flat_map(operands, &Tensor.measure(&1, measure).values)
    everywhere(result, bounded(fn -> Enum.sum(values) end))
  end
end

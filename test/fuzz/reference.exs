defmodule EXLA.Fuzz.Reference do
  @moduledoc """
  Runs operations one by one, and follows how far a right answer can be from each result.

  Each field is a function that computes one operation of `EXLA.Ops` on `EXLA.Fuzz.Tensor`s:
  `:run` gives the results, `:aid` works out radii, and `:witness`, if there is one, has to agree
  with `:run` wherever it answers. So has `EXLA.Direct`, and more closely if `:run` is `:compiled?`.
  `:options` are those of the `EXLA.Fuzz.Program`.
  """

  import EXLA.Fuzz.Number, except: [finite?: 1]
  import EXLA.Fuzz.Radius, only: [is_exact: 1]

  alias EXLA.Fuzz.{Bounds, Direct, Radius, Tensor}
  alias EXLA.Fuzz.Bounds.{Elementwise, Narrowing, Sums}

  @enforce_keys [:run, :aid]
  defstruct [:run, :aid, :witness, :options, compiled?: false]

  @elementwise Elementwise.names()
  @promoting (@elementwise ++ [:clip]) -- ~w(as_type bitcast logical_and logical_or logical_xor)a

  def operation(name, out, args, reference) when name in [:reduce, :window_reduce] do
    [x, initial] = for x <- Enum.take(args, 2), do: cast(x, out.type, reference)
    elements = List.to_tuple(Tensor.elements(x))
    scalar = &Tensor.from_elements([elem(elements, &1)], initial)

    step =
      &cast(List.last(args).(if(&1, do: scalar.(&1), else: initial), &2), out.type, reference)

    name
    |> windows(x, Enum.drop(args, 2))
    |> Enum.flat_map(&Tensor.elements(Enum.reduce(&1, initial, step)))
    |> Tensor.from_elements(out)
  end

  def operation(name, out, args, reference) do
    args = promote(name, out, args, reference)

    result =
      if reference.options && Sums.long?(name, out, args),
        do: long_sum(name, out, args, reference),
        else: agreed(name, out, args, reference)

    Bounds.attach(result, name, Narrowing.blur(name, out, args, reference.options), reference)
  end

  defp agreed(name, out, args, reference) do
    result = reference.run.(name, out, args)
    if reference.witness, do: witness(result, name, args, reference)
    Direct.check(result, name, args, reference)
    result
  end

  # Two sums that drift alike would agree, so each is compared with the sum in f64.
  defp long_sum(name, out, args, reference) do
    result = Sums.in_f64(name, out, args, reference.aid)

    if reference.compiled? do
      expected = Bounds.attach(result, name, Bounds.without_radii(args), reference)
      found = reference.run.(name, out, args)
      if Tensor.misses(expected, found) != [], do: throw({:rounding, name, expected, found})
    end

    Direct.check(result, name, args, %{reference | compiled?: false})
    result
  end

  @doc "Whether an operation has too many elements for a slow backend."
  def big?(out, args), do: Enum.any?([out | Tensor.all_in(args)], &Tensor.big?/1)

  def cast(%{type: type} = x, type, _reference), do: x
  def cast(x, type, reference), do: operation(:as_type, %{x | type: type}, [x], reference)

  @doc "The results of the function that `predicate` picks."
  def branch(predicate, on_true, on_false) do
    results = if true?(predicate), do: on_true.(), else: on_false.()
    if Tensor.exact?(predicate), do: results, else: Enum.map(results, &Tensor.unknown/1)
  end

  def loop(state, continue?, body) do
    predicate = continue?.(state)

    cond do
      not Tensor.exact?(predicate) -> Enum.map(state, &Tensor.unknown/1)
      true?(predicate) -> loop(body.(state), continue?, body)
      true -> state
    end
  end

  defp true?(%{values: [value]}), do: Enum.any?(parts(value), &(&1 != 0))

  @doc "Runs an element-wise operation on a vector of a standard length, so that few are compiled."
  def flattened(name, out, args, run) when name in @elementwise do
    count = Tensor.count(out)
    length = Enum.find([64, 4096], count, &(&1 >= count))

    columns =
      for x <- args do
        filler = List.duplicate({nearest(1, x.type), 0}, length - count)
        Tensor.from_elements(Tensor.elements(x, out.shape) ++ filler, %{x | shape: {length}})
      end

    Tensor.new(Enum.take(run.(name, %{out | shape: {length}}, columns).values, count), out)
  end

  def flattened(name, out, args, run), do: run.(name, out, args)

  # An integer is rounded to the float type that it meets, which the binary backend leaves out.
  defp promote(name, out, args, reference) when name in @promoting do
    case Enum.reject([out | args], &is_integral(&1.type)) do
      [] ->
        args

      [%{type: type} | _] ->
        type = if is_narrow_float(type), do: {:f, 32}, else: type
        Enum.map(args, &if(is_integral(&1.type), do: cast(&1, type, reference), else: &1))
    end
  end

  defp promote(_name, _out, args, _reference), do: args

  defp witness(result, name, args, reference) do
    args = Bounds.without_radii(args)

    with %Tensor{} = second <- reference.witness.(name, result, args),
         expected = second |> Bounds.attach(name, args, reference) |> lenient(name),
         [_ | _] <- Tensor.misses(expected, result),
         do: throw({:disagreement, name, expected, result})
  end

  # The binary backend computes some functions naively, rounds a long integer twice, and often
  # loses the sign of a zero.
  defp lenient(%{type: type} = tensor, _name) when is_integral(type), do: tensor

  defp lenient(tensor, name) do
    function? = name in Elementwise.functions()
    careless? = Elementwise.careless_of_zeros?(name)

    radii =
      Enum.zip_with(tensor.values, tensor.radii, fn
        x, radius when is_float(x) and function? and (x != 0 or not is_exact(radius)) ->
          max(radius, 1.0e-5 * max(abs(x), 1))

        # Its `log(z + sqrt(z * z + 1))` cancels, by the square of the argument.
        {a, b}, radius when is_float(a) and is_float(b) and name in [:asin, :acos, :asinh] ->
          max(radius, Radius.bounded(fn -> 1.0e-15 * :math.exp(2 * max(abs(a), abs(b))) end))

        x, radius when is_float(x) and name == :as_type and abs(x) > 9.0e15 ->
          max(radius, Radius.unit(abs(x), tensor.type))

        _x, radius when careless? ->
          max(radius, Radius.either_zero())

        _x, radius ->
          radius
      end)

    %{tensor | radii: radii}
  end

  # For each result, the offsets of the elements that it meets in turn. Padding is nil.
  defp windows(:reduce, x, [opts, fun]) do
    sizes = Enum.with_index(Tensor.dims(x), &if(&2 in (opts[:axes] || [&2]), do: &1, else: 1))
    [padding, ones] = for each <- [{0, 0}, 1], do: Enum.map(sizes, fn _ -> each end)
    opts = [padding: padding, strides: ones, window_dilations: ones]
    windows(:window_reduce, x, [List.to_tuple(sizes), opts, fun])
  end

  defp windows(:window_reduce, x, [window, opts, _fun]) do
    [
      Tensor.dims(x),
      Tuple.to_list(window),
      opts[:padding],
      opts[:strides],
      opts[:window_dilations]
    ]
    |> Enum.zip_reduce([[0]], fn [dim, size, {low, high}, stride, dilation], windows ->
      reach = (size - 1) * dilation

      for window <- windows, start <- -low..(dim + high - reach - 1)//stride do
        for offset <- window, index <- start..(start + reach)//dilation do
          if offset && index in 0..(dim - 1)//1, do: offset * dim + index
        end
      end
    end)
  end
end

defmodule EXLA.Cuda.OperationsTest do
  use EXLA.CudaCase, async: true

  alias EXLA.Test.Operations

  @types Typespec.types() -- [{:pred, 8}]
  @common [{:f, 32}, {:bf, 16}, {:s, 4}, {:u, 64}, {:c, 64}]

  @of_integers ~w(bitwise_and bitwise_or bitwise_xor bitwise_not left_shift right_shift quotient
                  population_count count_leading_zeros)a
  @of_complex ~w(conjugate real imag)a
  @ordered ~w(erf erfc erf_inv sign remainder atan2 min max clip less less_equal
              greater greater_equal reduce_max reduce_min argmax argmin sort argsort top_k window_max
              window_min window_scatter_max window_scatter_min cumulative_max cumulative_min bitcast)a
  @to_float ~w(exp expm1 log log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sqrt
               sigmoid rsqrt cbrt erf erfc erf_inv divide atan2 conv triangular_solve)a
  @to_byte ~w(equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
              is_nan is_infinity all any argmax argmin argsort)a
  @indexed_by_second ~w(slice put_slice take take_along_axis gather indexed_add indexed_put)a

  defp takes?(name, {kind, _bits}) when name in @of_integers, do: kind in [:s, :u]

  defp takes?(name, {kind, _bits}) when name in [:ceil, :floor, :round],
    do: kind not in [:s, :u, :c]

  defp takes?(name, {kind, _bits}) when name in @of_complex, do: kind == :c
  defp takes?(name, {kind, _bits}), do: not (kind == :c and name in @ordered)

  # The reference case of each operation, with every type that Nx lets it have.
  defp cases(types) do
    for {name, inputs, [{_, shape, _} | _]} <-
          Enum.uniq_by(reference("ops"), &Operations.operation(elem(&1, 0))),
        name = Operations.operation(name),
        type <- types,
        takes?(name, type),
        result <- results(name, type, types) do
      typespecs =
        Enum.with_index(inputs, fn {own, shape, _values}, index ->
          Typespec.tensor(
            if(index == 1 and name in @indexed_by_second, do: own, else: type),
            shape
          )
        end)

      {name, typespecs, Typespec.tensor(result, shape)}
    end
  end

  defp results(:as_type, _type, types), do: types
  defp results(:bitcast, {_kind, bits}, _types), do: [{:u, bits}]
  defp results(name, _type, _types) when name in @to_byte, do: [{:u, 8}]

  defp results(name, {kind, _bits}, _types) when name in @to_float and kind in [:s, :u],
    do: [{:f, 32}]

  defp results(name, {:c, bits}, _types) when name in [:abs, :real, :imag],
    do: [{:f, div(bits, 2)}]

  defp results(name, type, _types) when name in [:fft, :ifft],
    do: [if(type in [f: 64, c: 128], do: {:c, 128}, else: {:c, 64})]

  defp results(_name, type, _types), do: [type]

  # Several to a program, since most of a small compilation is spent whatever it holds.
  defp assert_compile(cases, size) do
    for(
      group <- Enum.chunk_every(cases, size),
      do: {Enum.uniq(Enum.map(group, &elem(&1, 0))), group}
    )
    |> assert_all_compile(fn {_names, group} ->
      for_h100(Enum.flat_map(group, &elem(&1, 1)), fn values ->
        {results, []} = Enum.flat_map_reduce(group, values, &lower/2)
        results
      end)
    end)
  end

  defp lower({name, typespecs, out}, values) do
    {own, rest} = Enum.split(values, length(typespecs))
    {List.wrap(Operations.lower(name, out, own)), rest}
  end

  test "every operation compiles in the most different types" do
    cases = cases(@common)
    assert Ops.names() -- Enum.map(cases, &elem(&1, 0)) == []
    assert_compile(cases, 40)
  end

  @tag cuda_compile: :slow
  test "every operation compiles in every type", do: assert_compile(cases(@types), 10)
end

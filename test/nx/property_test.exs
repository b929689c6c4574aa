defmodule EXLA.PropertyTest do
  # For a longer search: EXLA_DRAWS=2000 EXLA_SEED=7 mix test test/nx/property_test.exs
  use EXLA.NxCase, async: true

  alias EXLA.Test.Draw

  @draws String.to_integer(System.get_env("EXLA_DRAWS", "100"))
  @seed String.to_integer(System.get_env("EXLA_SEED", "1"))

  for family <- Draw.families() do
    @tag timeout: :infinity
    test "#{family} operations give what Nx.BinaryBackend gives" do
      :rand.seed(:exsss, @seed)
      outcomes = for _ <- 1..@draws, do: compare(Draw.operation(unquote(family)))
      failures = Enum.filter(outcomes, &is_binary/1)

      assert failures == [],
             "#{length(failures)} differ:\n\n" <> Enum.join(Enum.take(failures, 12), "\n\n")

      assert Enum.count(outcomes, &(&1 == :same)) > @draws / 2
    end
  end

  defp compare({name, args}) do
    module = if name == :triangular_solve, do: Nx.LinAlg, else: Nx
    {holes, tensors} = swap(args, [], &is_struct(&1, Nx.Tensor), &{:hole, &2 ++ [&1]})

    fun =
      &apply(
        module,
        name,
        elem(
          swap(holes, Tuple.to_list(&1), fn arg -> arg == :hole end, fn _, [t | rest] ->
            {t, rest}
          end),
          0
        )
      )

    tensors = List.to_tuple(tensors)

    with {:ok, expected} <- reference(name, fun, tensors) do
      results = [
        backend: fun.(Nx.backend_copy(tensors, EXLA.Backend)),
        compiler: EXLA.jit_apply(fun, [tensors])
      ]

      Enum.find_value(results, :same, fn {way, found} ->
        unless alike?(found, expected),
          do: "#{way}: #{name} of #{show(args)}\ngave #{show(found)}\nand not #{show(expected)}"
      end)
    end
  rescue
    error -> "#{name} of #{show(args)}\nraised #{Exception.message(error)}"
  end

  # The binary backend dilates f8_e4m3fn with zeros of the wrong width, and so convolves it wrongly.
  defp reference(:conv, fun, {x, kernel}) do
    widen = &if(&1.type == {:f8_e4m3fn, 8}, do: Nx.as_type(&1, :f32), else: &1)

    with {:ok, narrow} <- reference(fun, {x, kernel}),
         {:ok, wide} <- reference(fun, {widen.(x), widen.(kernel)}),
         do: {:ok, Nx.as_type(wide, narrow.type)}
  end

  defp reference(_name, fun, tensors), do: reference(fun, tensors)

  # The binary backend raises where IEEE 754 gives NaN or an infinity, and on some narrow types.
  # test/runtime/ops_test.exs has those cases.
  defp reference(fun, tensors) do
    {:ok, tap(fun.(tensors), &numbers/1)}
  rescue
    _error -> :no_reference
  end

  defp swap(list, acc, match?, fun) when is_list(list),
    do: Enum.map_reduce(list, acc, &swap(&1, &2, match?, fun))

  defp swap(arg, acc, match?, fun), do: if(match?.(arg), do: fun.(arg, acc), else: {arg, acc})

  defp alike?({a, b}, {c, d}), do: alike?(a, c) and alike?(b, d)

  defp alike?(found, expected) do
    Nx.to_template(found) == Nx.to_template(expected) and
      Enum.all?(Enum.zip_with(numbers(found), numbers(expected), &close?(&1, &2, expected.type)))
  end

  defp close?(%Complex{} = a, %Complex{} = b, type),
    do: close?(a.re, b.re, type) and close?(a.im, b.im, type)

  # The binary backend cuts narrow floats off, where XLA rounds them: a unit in the last place.
  defp close?(a, b, type) when is_float(a) and is_float(b) do
    tolerance = %{
      {:f, 8} => 0.25,
      {:f8_e4m3fn, 8} => 0.125,
      {:bf, 16} => 0.008,
      {:f, 16} => 0.001
    }

    abs(a / 2 - b / 2) <= Map.get(tolerance, type, 1.0e-5) / 2 * max(abs(b), 1)
  end

  defp close?(a, b, _type), do: a == b

  defp show(term),
    do: term |> inspect(limit: :infinity, charlists: :as_lists) |> String.replace(~r/\s+/, " ")
end

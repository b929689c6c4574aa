defmodule EXLA.OpsTest do
  use EXLA.Case, async: true

  alias EXLA.Ops

  @window [padding: [{0, 0}, {1, 0}], strides: [1, 2]]

  defp operation(name),
    do: name |> Atom.to_string() |> String.split(",") |> hd() |> String.to_atom()

  test "every operation has a reference case" do
    assert Ops.names() -- Enum.map(reference("ops"), &operation(elem(&1, 0))) == []
  end

  test "what a later Nx may pass is refused by name" do
    for {name, arguments, message} <- [
          {:sum, &[&1, [axes: [0], compensated: true]], ":sum with the option :compensated"},
          {:sort, &[&1, [axis: 0, direction: :outward]], ":sort with direction: :outward"},
          {:exp, &[&1, [accuracy: :high]], ":exp with 2 arguments"},
          {:gamma, &[&1], "the operation :gamma"}
        ] do
      error =
        assert_raise ArgumentError, fn ->
          compile([f32({2})], &Ops.lower(name, &1.typespec, arguments.(&1)))
        end

      assert error.message =~ message
    end
  end

  test "a float out of an integer's range wraps around, or saturates on request" do
    floats = {{:f, 32}, {5}, [200.5, -129, :nan, :neg_infinity, 2.0 ** 31]}
    cast = fn type, opts -> &Ops.lower(:as_type, Typespec.tensor(type, {5}), [&1], opts) end

    assert_computes([floats], [{{:s, 8}, {5}, [-56, 127, 0, -128, 0]}], cast.({:s, 8}, []))

    for {type, right} <- [
          {{:s, 8}, [127, -128, 0, -128, 127]},
          {{:u, 2}, [3, 0, 0, 0, 3]},
          {{:s, 32}, [200, -129, 0, -(2 ** 31), 2 ** 31 - 1]}
        ],
        do:
          assert_computes(
            [floats],
            [{type, {5}, right}],
            cast.(type, float_to_integer: :saturate)
          )
  end

  test "a running maximum of one complex number is that number" do
    z = {{:c, 64}, {1}, [{:neg_infinity, -12.0}]}
    assert_computes([z], [z], &Ops.lower(:cumulative_max, &1.typespec, [&1, [axis: 0]]))
  end

  describe "gives what NumPy and JAX give:" do
    for {name, inputs, outputs} <- reference("ops") do
      # Elsewhere a reduction is a tree, which may meet its initial value more than once.
      if to_string(name) == "reduce", do: @tag(:host)

      test name do
        {inputs, [{type, shape, _} | _] = outputs} = unquote(Macro.escape({inputs, outputs}))
        lower = &lower(operation(unquote(name)), Typespec.tensor(type, shape), &1)

        assert_computes(
          inputs,
          outputs,
          case length(inputs) do
            0 -> fn -> lower.([]) end
            1 -> &lower.([&1])
            2 -> &lower.([&1, &2])
            3 -> &lower.([&1, &2, &3])
          end
        )
      end
    end
  end

  defp lower(:top_k, _out, [x]), do: Ops.Ordering.top_k(x, 2)
  defp lower(name, out, values), do: Ops.lower(name, out, arguments(name, values))

  defp arguments(:iota, []), do: [nil]
  defp arguments(:broadcast, [x]), do: [x, {2, 3}, [0]]
  defp arguments(:transpose, [x]), do: [x, [1, 0]]
  defp arguments(:reverse, [x]), do: [x, [1]]
  defp arguments(:pad, values), do: values ++ [[{1, -1, 1}]]
  defp arguments(name, values) when name in [:concatenate, :stack], do: [values, 1]
  defp arguments(:slice, [x, start]), do: [x, [start], [3], [2]]
  defp arguments(:put_slice, [x, start, update]), do: [x, [start], update]
  defp arguments(:take, values), do: values ++ [[axis: 0]]

  defp arguments(name, values) when name in [:indexed_add, :indexed_put],
    do: values ++ [[axes: [0]]]

  defp arguments(:reduce, values), do: values ++ [[axes: [1]], &HLO.add/2]
  defp arguments(:window_reduce, values), do: values ++ [{1, 2}, @window, &HLO.add/2]
  defp arguments(:dot, [x, y]), do: [x, [1], [], y, [0], []]
  defp arguments(name, [x]) when name in [:fft, :ifft], do: [x, [axis: 0, length: 5]]

  defp arguments(:triangular_solve, values),
    do: values ++ [[lower: true, left_side: false, transform_a: :conjugate]]

  defp arguments(:conv, values) do
    layouts =
      for key <- ~w(input_permutation kernel_permutation output_permutation)a,
          do: {key, [0, 1, 2]}

    plain = [
      input_dilation: [1],
      kernel_dilation: [1],
      feature_group_size: 1,
      batch_group_size: 1
    ]

    values ++ [[strides: [2], padding: [{1, 1}]] ++ layouts ++ plain]
  end

  defp arguments(name, values) when name in ~w(sum product reduce_max reduce_min all any gather)a,
    do: values ++ [[axes: [1]]]

  defp arguments(name, values) when name in [:argmax, :argmin],
    do: values ++ [[axis: 1, tie_break: :low]]

  defp arguments(name, values) when name in [:sort, :argsort],
    do: values ++ [[axis: 1, direction: :asc]]

  defp arguments(:take_along_axis, values), do: values ++ [[axis: 1]]
  defp arguments(:squeeze, [x]), do: [x, [0]]

  defp arguments(name, values) do
    case Atom.to_string(name) do
      "window_" <> _ -> values ++ [{1, 2}, @window]
      "cumulative_" <> _ -> values ++ [[axis: 1, reverse: true]]
      _elementwise -> values
    end
  end
end

defmodule EXLA.OpsTest do
  use EXLA.Case, async: true

  import EXLA.Test.Operations

  alias EXLA.Ops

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

  test "a float out of an integer's range gives the nearest integer in it, and NaN gives 0" do
    for from <- [f: 32, f: 64, bf: 16],
        {type, right} <- [
          {{:u, 8}, [200, 255, 0, 0, 0, 255]},
          {{:s, 8}, [127, 127, -128, 0, -128, 127]},
          {{:u, 2}, [3, 3, 0, 0, 0, 3]},
          {{:s, 32}, [200, 256, -130, 0, -(2 ** 31), 2 ** 31 - 1]},
          {{:u, 64}, [200, 256, 0, 0, 0, 2 ** 31]}
        ] do
      floats = {from, {6}, [200, 256, -130, :nan, :neg_infinity, 2.0 ** 31]}
      cast = &Ops.lower(:as_type, Typespec.tensor(type, {6}), [&1])
      assert_computes([floats], [{type, {6}, right}], cast)
    end
  end

  test "a running maximum of one complex number is that number" do
    z = {{:c, 64}, {1}, [{:neg_infinity, -12.0}]}
    assert_computes([z], [z], &Ops.lower(:cumulative_max, &1.typespec, [&1, [axis: 0]]))
  end

  describe "gives what NumPy and JAX give:" do
    for {name, inputs, outputs} <- reference("ops") do
      # This case repeats an index. Nx leaves open which of its updates stays on a GPU.
      if to_string(name) == "indexed_put", do: @tag(:cpu)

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
end

defmodule EXLA.Passes.GpuLibrariesTest do
  use EXLA.PassCase

  alias EXLA.Ops

  defp assert_unchanged(pass, inputs, fun) do
    opts = [target: %{target().target | kernels?: false, gpu_libraries?: true}]
    assert fires?(pass, inputs, fun, opts)
    # As text, which tells the zeros apart.
    assert inspect(run(inputs, fun, opts), limit: :infinity) ==
             inspect(run(inputs, fun, [disabled_passes: [pass]] ++ opts), limit: :infinity)
  end

  test "keys keep the order of NaN, the zeros, ties and each type's ends" do
    floats = [0.0, :nan, -0.0, 2.5, :neg_infinity, -2.5, :infinity, 0.0, :nan, -1.0e-3, 2.5, -0.0]
    ends = &[&1, 0, &2, 1, &1, 5, &2 - 1, 0, &1 + 1, 7, 1, &2]

    for {type, values} <- [
          {{:f, 32}, floats},
          {{:f, 64}, floats},
          {{:bf, 16}, floats},
          {{:s, 8}, ends.(-128, 127)},
          {{:s, 64}, ends.(-(2 ** 63), 2 ** 63 - 1)},
          {{:u, 32}, ends.(0, 2 ** 32 - 1)}
        ] do
      assert_unchanged(:radix_sorts, [{type, {6, 2}, values}], fn x ->
        for {name, out} <- [sort: x.typespec, argsort: s32({6, 2})],
            axis <- 0..1,
            direction <- [:asc, :desc],
            x <- [x, HLO.reverse(x, [0])],
            do: Ops.lower(name, out, [x, [axis: axis, direction: direction]])
      end)
    end
  end

  test "a NaN with its sign set sorts last too" do
    assert_unchanged(
      :radix_sorts,
      [floats({3}, [:nan, 1, -1])],
      &Ops.lower(:argsort, s32({3}), [HLO.negate(&1), [axis: 0]])
    )
  end

  @tag :host_plugin
  test "four real convolutions give the complex one" do
    complex =
      &{{:c, 64}, &1,
       for(n <- 1..Tuple.product(&1), do: {rem(n * 7, 5) + 1.0, rem(n * 3, 7) - 9.0})}

    fun = &HLO.convolution(&1, &2, feature_groups: 2, padding: [{1, 0}], strides: [2])
    inputs = [complex.({2, 4, 7}), complex.({6, 2, 3})]
    assert fires?(:complex_convolutions, inputs, fun, platform: :cuda)
    assert run(inputs, fun, platform: :cuda) == on_host(inputs, fun)

    refute fires?(:complex_convolutions, [counting({2, 4, 7}), counting({6, 2, 3})], fun,
             platform: :cuda
           )
  end
end

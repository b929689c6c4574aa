defmodule EXLA.Direct.ShapesTest do
  # The operations that are not element-wise. The fuzzer draws many more of their shapes.
  use EXLA.Case, async: true

  import EXLA.DirectCase

  @moduletag :host

  defp filled(elements, type, shape),
    do: elements |> Stream.cycle() |> Enum.take(Tuple.product(shape)) |> tensor(type, shape)

  defp element(n, {:c, _bits} = type), do: Data.encode([{n, -n}], type)
  defp element(n, type), do: Data.encode([n], type)

  defp index(values, shape, type \\ {:s, 32}), do: buffer(values, Typespec.tensor(type, shape))

  test "subnormal numbers are sorted by their values" do
    for {type, unit} <- [{{:f, 32}, 1.0e-39}, {{:bf, 16}, 1.0e-39}, {{:f, 64}, 1.0e-309}] do
      x = buffer(Enum.map([3, -1, 2, 0, 1], &(&1 * unit)), Typespec.tensor(type, {5}))
      args = [x, [axis: 0, direction: :asc]]

      assert values(direct(:argsort, s32({5}), args)) == [1, 3, 4, 2, 0]
      assert_as_compiled([{:argsort, s32({5}), args}, {:sort, x.typespec, args}])
    end
  end

  for type <- [u: 8, f: 8, f: 16, s: 32, f: 32, f: 64, c: 64, c: 128] do
    test "moving elements of #{inspect(type)}" do
      type = unquote(type)
      elements = Enum.map(1..7, &element(&1, type))
      [x, part, one] = for shape <- [{2, 3, 4}, {1, 2, 2}, {}], do: filled(elements, type, shape)
      out = &Typespec.tensor(type, &1)
      {far, near} = {index([-1], {}, {:u, 64}), index([1], {}, {:u, 8})}
      pairs = index([1, 3, 2, 0, -1, 0, 0, 2], {4, 2})

      assert_as_compiled([
        {:transpose, out.({4, 2, 3}), [x, [2, 0, 1]]},
        {:reverse, out.({2, 3, 4}), [x, [0, 2]]},
        {:broadcast, out.({3, 2, 5, 2}), [part, {3, 2, 5, 2}, [0, 1, 3]]},
        {:pad, out.({3, 4, 8}), [x, one, [{1, 0, 0}, {-1, 0, 1}, {-4, 2, 2}]]},
        {:pad, out.({1, 3, 4}), [x, one, [{-3, 2, 0}, {0, 0, 0}, {0, 0, 0}]]},
        {:concatenate, out.({2, 3, 8}), [[x, x], 2]},
        {:stack, out.({2, 2, 3, 4}), [[x, x], 1]},
        {:slice, out.({1, 2, 2}), [x, [9, 0, -1], [1, 3, 2], [1, 2, 1]]},
        {:slice, out.({1, 2, 2}), [x, [far, 1, near], [1, 2, 3], [1, 1, 2]]},
        {:put_slice, out.({2, 3, 4}), [x, [near, far, 1], part]},
        {:take, out.({2, 4, 2, 4}), [x, pairs, [axis: 1]]},
        {:take_along_axis, out.({1, 2, 4}),
         [part, index([1, 0, 5, -1, 0, 0, 1, 1], {1, 2, 4}), [axis: 2]]},
        {:gather, out.({4, 3}), [x, pairs, [axes: [0, 2]]]},
        {:indexed_put, out.({2, 3, 4}),
         [x, pairs, filled(elements, type, {4, 3}), [axes: [0, 2]]]}
      ])
    end
  end

  for type <- [s: 8, u: 64, bf: 16, f: 32, f: 64] do
    test "choosing and ordering among the edges of #{inspect(type)}" do
      type = unquote(type)
      :rand.seed(:exsss, 1)
      elements = for _ <- 1..210, do: Enum.random(normal_edges(type))
      x = tensor(elements, type, {5, 6, 7})

      assert_as_compiled(
        for(
          name <- [:argmax, :argmin],
          tie <- [:low, :high],
          do: {name, s32({5, 7}), [x, [axis: 1, tie_break: tie]]}
        ) ++
          for(name <- [:all, :any], do: {name, u8({6}), [x, [axes: [0, 2]]]}) ++
          for(
            {name, out} <- [sort: x.typespec, argsort: s32({5, 6, 7})],
            direction <- [:asc, :desc],
            do: {name, out, [x, [axis: 1, direction: direction]]}
          )
      )
    end

    test "sums and products of #{inspect(type)}" do
      type = unquote(type)
      x = filled(for(n <- [1, 2, 1, 1, 3], do: Data.encode([n], type)), type, {2, 3, 4})
      out = &Typespec.tensor(type, &1)

      window = [
        padding: [{0, 0}, {1, -1}, {0, 2}],
        strides: [1, 2, 1],
        window_dilations: [1, 1, 2]
      ]

      rows = index([1, 0, 1, 7], {4, 1})

      assert_as_compiled(
        for(
          name <- ~w(sum product reduce_max reduce_min)a,
          do: {name, out.({3}), [x, [axes: [0, 2]]]}
        ) ++
          for(
            kind <- ~w(sum product max min),
            reverse? <- [true, false],
            do: {:"cumulative_#{kind}", x.typespec, [x, [axis: 1, reverse: reverse?]]}
          ) ++
          for(
            kind <- ~w(sum product max min),
            do: {:"window_#{kind}", out.({2, 1, 4}), [x, {1, 2, 2}, window]}
          ) ++
          [
            {:dot, out.({2, 4, 4}), [x, [1], [0], x, [1], [0]]},
            {:dot, out.({3, 3}), [x, [2, 0], [], x, [2, 0], []]},
            {:indexed_add, out.({2, 3, 4}),
             [x, rows, filled([Data.encode([2], type)], type, {4, 3, 4}), [axes: [0]]]},
            {:iota, out.({3, 300}), [nil]},
            {:iota, out.({2, 3, 4}), [1]},
            {:eye, out.({2, 3, 4}), []}
          ]
      )
    end
  end

  test "a long sum loses no digits" do
    tenths = tensor([:binary.copy(<<0.1::float-32-native>>, 1_000_000)], {:f, 32}, {1_000_000})
    assert values(direct(:sum, f32({}), [tenths, []])) == [100_000.0]
  end
end

defmodule EXLA.Passes.ConvolutionsTest do
  use EXLA.PassCase

  @moduletag :host

  @passes ~w(channels_last depthwise_convolutions grouped_convolutions kernel_gradients
             transposed_convolutions plain_convolutions pointwise_convolutions transposes)a
  @last [input_axes: [0, 3, 1, 2], kernel_axes: [3, 2, 0, 1], output_axes: [0, 3, 1, 2]]
  @gradient [input_axes: [3, 0, 1, 2], kernel_axes: [3, 0, 1, 2], output_axes: [2, 3, 0, 1]]
  @same [padding: [{1, 1}, {1, 1}]]

  setup do
    :rand.seed(:exsss, 1)
    :ok
  end

  # Small integers keep every sum exact, in whatever order it is taken.
  defp random(shape, type \\ {:f, 32}),
    do: {type, shape, for(_ <- 1..Tuple.product(shape)//1, do: :rand.uniform(7) - 4)}

  defp assert_agrees(inputs, fun, what \\ nil) do
    assert run(inputs, fun) == run(inputs, fun, disabled_passes: @passes), inspect(what)
  end

  defp conv(opts), do: &HLO.convolution(&1, &2, opts)
  defp zero, do: HLO.constant(0, {:f, 32})
  defp count(text, word), do: length(String.split(text, word)) - 1

  # Each is a pass, with an input, a kernel and options that it takes.
  defp taken do
    [
      {:depthwise_convolutions, {2, 9, 7, 70}, {3, 3, 1, 70}, [feature_groups: 70] ++ @last},
      {:depthwise_convolutions, {2, 3, 9, 80}, {6, 1, 3, 2}, feature_groups: 3},
      {:depthwise_convolutions, {2, 8, 6, 5}, {4, 4, 3, 2}, feature_groups: 2, strides: [2, 1]},
      {:depthwise_convolutions, {1, 1, 300}, {1, 1, 9}, []},
      {:depthwise_convolutions, {2, 9, 70, 3}, {2, 7, 68, 6}, [batch_groups: 3] ++ @gradient},
      {:grouped_convolutions, {1, 4, 5, 5}, {18, 2, 2, 2}, feature_groups: 2},
      {:kernel_gradients, {2, 9, 7, 3}, {2, 7, 5, 5}, @gradient},
      {:kernel_gradients, {2, 4, 3, 3}, {2, 4, 3, 5}, @gradient},
      {:transposed_convolutions, {2, 3, 4, 5}, {2, 3, 3, 3}, base_dilations: [2, 3]},
      {:plain_convolutions, {2, 3, 4, 5}, {2, 3, 3, 3}, []},
      {:plain_convolutions, {2, 3, 9}, {2, 3, 3}, []},
      {:plain_convolutions, {2, 3, 5, 4, 5}, {2, 3, 2, 3, 3}, strides: [2, 1, 1]}
    ]
  end

  test "each pass takes its kind of convolution, and keeps NaN and infinities where they belong" do
    for {pass, shape, kernel, opts} <- taken() do
      {type, shape, [_, _, _ | values]} = random(shape)
      x = {type, shape, [:infinity, 1 | values] ++ [:nan]}
      assert fires?(pass, [x, random(kernel)], conv(opts)), inspect({pass, shape})
      assert_agrees([x, random(kernel)], conv(opts), {pass, shape})
    end
  end

  test "no kernel is called on another platform, for another type, or without elements" do
    for {_pass, shape, kernel, opts} <- taken() do
      refute text([random(shape), random(kernel)], conv(opts), platform: nil) =~ "custom_call"
      refute text([random(shape, {:s, 32}), random(kernel, {:s, 32})], conv(opts)) =~ "exla_"

      empty = random(put_elem(shape, tuple_size(shape) - 2, 0))
      assert text([empty, random(kernel)], conv(opts)) =~ "stablehlo.convolution"
    end
  end

  test "a plain convolution is left as it is" do
    opts = [strides: [2, 1], window_dilations: [1, 2]] ++ @same ++ @last

    for pass <- @passes,
        do: refute(fires?(pass, [random({2, 5, 6, 3}), random({3, 3, 3, 4})], conv(opts)))
  end

  test "a transposed convolution whose parts would take too much memory has its input dilated" do
    inputs = [{{:f, 32}, {1, 2, 100_000}, []}, {{:f, 32}, {2, 2, 100}, []}]
    refute fires?(:transposed_convolutions, inputs, conv(base_dilations: [2]))
    assert text(inputs, conv(base_dilations: [2])) =~ "stablehlo.pad"
  end

  test "work that is shared among threads adds up" do
    for {shape, kernel, opts} <- [
          {{3, 31, 29, 37}, {3, 3, 1, 37}, [feature_groups: 37] ++ @same ++ @last},
          {{1, 1, 40_001}, {1, 1, 17}, []},
          {{3, 31, 29, 37}, {3, 31, 29, 37}, [batch_groups: 37] ++ @same ++ @gradient},
          {{1, 1, 40_001, 3}, {1, 1, 39_991, 3}, [batch_groups: 3] ++ @gradient},
          {{3, 21, 19, 13}, {3, 21, 19, 17}, @same ++ @gradient},
          {{2, 5, 5, 201}, {2, 5, 5, 33}, @same ++ @gradient},
          {{3, 21, 19, 5}, {3, 3, 5, 17}, [base_dilations: [2, 2]] ++ @same ++ @last}
        ],
        do: assert_agrees([random(shape), random(kernel)], conv(opts), shape)
  end

  test "the gradient of a kernel with few channels is right at any edge of a tile, with any instructions" do
    for channels <- [3, 4, 7, 8, 13, 100], features <- [16, 19, 32, 75] do
      type = Enum.random(f: 32, f: 32, f: 64)

      uneven = [
        strides: [2, 1],
        base_dilations: [1, 2],
        window_dilations: [1, 3],
        padding: [{1, 0}, {-1, 2}]
      ]

      opts = Enum.random([uneven, @same])
      inputs = [random({3, 9, 11, channels}, type), random({3, 7, 7, features}, type)]
      fun = conv(opts ++ @gradient)
      expected = run(inputs, fun, disabled_passes: @passes)
      program = text(inputs, fun)

      for set <- ~w(portable avx2 avx512) do
        chosen =
          String.replace(program, "low_padding =", ~s(instructions = "#{set}", low_padding =))

        assert chosen =~ ~r/exla_kernel_gradient.*instructions/
        assert run_text(chosen, inputs, []) == expected, inspect({channels, features, set, opts})
      end
    end
  end

  describe "with random attributes" do
    defp pick(choices), do: Enum.random(choices)

    defp layout(rank, gradient?) do
      spatial = Enum.to_list(1..rank//1)

      if gradient?,
        do: pick([[rank + 1, 0 | spatial], [1, 0 | Enum.map(spatial, &(&1 + 1))]]),
        else: pick([[0, rank + 1 | spatial], Enum.shuffle(0..(rank + 1))])
    end

    defp laid_out(dims, axes),
      do: List.to_tuple(for {_axis, dim} <- Enum.sort(Enum.zip(axes, dims)), do: dim)

    defp draw do
      {rank, gradient?} = {pick([0, 1, 1, 2, 2, 2, 3]), pick([true, false, false])}
      [input, kernel, output] = for _ <- 1..3, do: layout(rank, gradient?)
      each = fn choices -> for _ <- 1..rank//1, do: pick(choices) end
      [feature_groups, batch_groups] = Enum.shuffle([1, pick([1, 1, 2, 5])])
      [batch, inputs, outputs] = for most <- [3, 3, 9], do: pick([1, 2, most])
      type = pick(f: 32, f: 32, f: 64)
      sizes = each.(if rank == 1, do: [1, 6, 90], else: 1..6)
      x = laid_out([batch * batch_groups, inputs * feature_groups | sizes], input)
      window = laid_out([outputs * feature_groups * batch_groups, inputs | each.(1..4)], kernel)

      {[random(x, type), random(window, type)],
       input_axes: input,
       kernel_axes: kernel,
       output_axes: output,
       strides: each.([1, 1, 2, 3]),
       padding: Enum.zip(each.(-1..3), each.(0..4)) |> Enum.map(&pick([&1, swap(&1)])),
       base_dilations: each.(pick([[1], [1, 2, 3, 4]])),
       window_dilations: each.([1, 1, 2, 3]),
       feature_groups: feature_groups,
       batch_groups: batch_groups}
    end

    defp swap({low, high}), do: {high, low}

    test "a convolution agrees with the plain lowering" do
      for _ <- 1..80 do
        {inputs, opts} = draw()
        assert_agrees(inputs, conv(opts), {Enum.map(inputs, &Tuple.delete_at(&1, 2)), opts})
      end
    end
  end

  describe "with the channels first" do
    defp layers(between) do
      fn x, kernel, bias ->
        y = HLO.convolution(x, kernel, @same)
        y = HLO.maximum(HLO.add(y, HLO.reshape(bias, {1, 4, 1, 1})), 0)
        HLO.convolution(between.(y), kernel, @same)
      end
    end

    defp parameters, do: [random({2, 4, 6, 5}), random({4, 4, 3, 3}), random({4})]
    defp at_least?(a, b), do: HLO.compare(a, :ge, b)

    defp pool(y, sizes),
      do: HLO.reduce_window(y, zero(), sizes, [strides: [1, 1, 2, 1]], &HLO.maximum/2)

    defp images_transposed(text),
      do: length(Regex.scan(~r/stablehlo.transpose.*tensor<2x/, text))

    test "only the first input and the last result are transposed" do
      for between <- [
            & &1,
            &HLO.select(HLO.compare(&1, :gt, 3), &1, HLO.negate(&1)),
            &HLO.subtract(&1, HLO.reshape(HLO.sum(&1, [0, 2, 3]), {4, 1, 1})),
            &HLO.floor(HLO.multiply(HLO.sine(&1), 4)),
            &pool(&1, [1, 1, 2, 3]),
            &HLO.select_and_scatter(
              &1,
              pool(&1, [1, 1, 2, 3]),
              zero(),
              [1, 1, 2, 3],
              [strides: [1, 1, 2, 1]],
              fn a, b -> at_least?(a, b) end
            ),
            &HLO.pad(&1, zero(), [{0, 0, 0}, {0, 0, 0}, {1, 0, 1}, {0, 2, 0}]),
            &HLO.slice(HLO.concatenate([&1, &1], 1), [0..1, 1..7//2, 1..5, 0..3])
          ] do
        assert images_transposed(text(parameters(), layers(between))) == 2
        assert_agrees(parameters(), layers(between))
      end
    end

    test "a reduction keeps the order of its axes, and the sequence of its elements" do
      last = fn _earlier, later -> later end

      for {moved?, fun} <- [
            {true, &HLO.sum(&1, [2])},
            {false, &HLO.reduce(&1, zero(), [1, 2], last)},
            {false, &HLO.reduce_window(&1, zero(), [1, 2, 2, 1], [], last)}
          ] do
        program = fn x, kernel, _bias -> fun.(HLO.convolution(x, kernel)) end
        assert fires?(:channels_last, parameters(), program) == moved?
        assert_agrees(parameters(), program)
      end
    end

    test "convolutions in a loop and a branch are plain too" do
      fun = fn x, kernel, bias ->
        step = fn [n, x] ->
          twice = fn -> [layers(& &1).(x, kernel, bias)] end
          [HLO.add(n, 1) | HLO.branch(HLO.compare(n, :gt, 0), twice, fn -> [x] end)]
        end

        HLO.while([zero(), x], fn [n, _x] -> HLO.compare(n, :lt, 2) end, step)
      end

      program = text(parameters(), fun, platform: nil)
      assert count(program, "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]") == 2
      assert images_transposed(program) == 2
      assert_agrees(parameters(), fun)
    end
  end

  describe "transposes" do
    test "in a row, of a broadcast or of a constant become one operation" do
      for {left, fun} <- [
            {0, &HLO.transpose(HLO.transpose(&1, [1, 2, 0]), [2, 0, 1])},
            {1, &HLO.transpose(HLO.transpose(&1, [1, 2, 0]), [1, 0, 2])},
            {0, &HLO.transpose(HLO.broadcast(&1, {5, 2, 4, 3}), [1, 3, 0, 2])},
            {1, &HLO.transpose(HLO.broadcast(&1, {5, 2, 4, 3}), [3, 0, 2, 1])},
            {0, &HLO.add(&1, HLO.transpose(HLO.constant(2, {:f, 32}, {3, 4, 2})))}
          ] do
        assert count(text([counting({2, 1, 3})], fun), "stablehlo.transpose") == left
        assert_rewrites(:transposes, [counting({2, 1, 3})], fun)
      end
    end

    test "that stand alone stay" do
      refute fires?(
               :transposes,
               [counting({2, 3})],
               &HLO.transpose(HLO.negate(HLO.transpose(&1)))
             )
    end
  end

  test "a call that does not fit its kernel fails that run" do
    fit = [strides: [1], low_padding: [0], base_dilations: [1], window_dilations: [1]]

    for {target, shapes, result, changes, message} <- [
          {"depthwise", [{1, 4, 2}, {3, 3}], f32({1, 2, 2}), [], "is no depthwise convolution"},
          {"depthwise", [{1, 0, 2}, {3, 2}], f32({1, 2, 2}), [], "is no depthwise convolution"},
          {"depthwise", [{1, 2}, {2}], f32({1, 2}), [], "each of 0 spatial axes"},
          {"depthwise", [{1, 4, 2}, {3, 2}], f32({1, 2, 2}), [strides: [0]], "out of range"},
          {"depthwise_gradient", [{1, 4, 2}, {1, 2, 2}], f32({3, 2}), [low_padding: [-(2 ** 63)]],
           "out of range"},
          {"kernel_gradient", [{1, 4, 2}, {2, 2, 3}], f32({3, 2, 3}), [], "is no convolution"},
          {"kernel_gradient", [{1, 4, 2}, {1, 2, 3}], Typespec.tensor({:f, 64}, {3, 2, 3}), [],
           "differ in type"},
          {"overlap_add", [{1, 4, 3, 2}], f32({1, 2, 3}), [], "does not add up"},
          {"overlap_add", [{1, 4, 3, 3, 2}], f32({1, 2, 2}), [], "each of 1 spatial axes"}
        ] do
      config =
        for {name, [n]} <- Keyword.merge(fit, changes), do: {"#{name}", "array<i64: #{n}>"}

      inputs = Enum.map(shapes, &random/1)
      typespecs = Enum.map(shapes, &f32/1)
      call = &HLO.custom_call("exla_" <> target, &1, [result], config: config)
      program = HLO.program(typespecs, call, platform: :host)
      error = assert_raise RuntimeError, fn -> run_text(program, inputs, []) end
      assert error.message =~ "INVALID_ARGUMENT" and error.message =~ message
    end
  end
end

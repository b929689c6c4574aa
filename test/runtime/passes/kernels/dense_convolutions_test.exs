defmodule EXLA.Passes.DenseConvolutionsTest do
  use EXLA.FusionCase

  @kernel "exla_convolution"
  @last [input_axes: [0, 3, 1, 2], kernel_axes: [3, 2, 0, 1], output_axes: [0, 3, 1, 2]]
  @same [padding: [{1, 1}, {1, 1}]]

  defp conv(opts), do: &HLO.convolution(widen(&1), widen(&2), opts)

  test "a convolution with its batch norm, residual and activation is one call" do
    block = fn x, kernel, mean, scale ->
      conv(@same ++ @last).(x, kernel)
      |> HLO.subtract(mean)
      |> HLO.multiply(scale)
      |> HLO.add(x)
      |> HLO.maximum(0)
    end

    inputs = Enum.map([{2, 7, 5, 19}, {3, 3, 19, 19}, {19}, {19}], &whole/1)
    assert operations(inputs, block) == [@kernel]
    assert_fuses(@kernel, inputs, block)
  end

  test "it takes strides, dilations, uneven padding and either layout" do
    for {shape, kernel, opts} <- [
          {{1, 23, 21, 3}, {7, 7, 3, 10}, [strides: [2, 2], padding: [{3, 2}, {0, 3}]] ++ @last},
          {{3, 12, 13, 5}, {2, 3, 5, 37}, [window_dilations: [3, 2], strides: [1, 2]] ++ @last},
          {{1, 4, 4, 150}, {3, 3, 150, 5}, @same ++ @last},
          {{1, 30, 30, 1}, {3, 4, 1, 70}, @last},
          {{2, 6, 11, 9}, {17, 6, 3, 2}, @same},
          {{2, 8, 90}, {12, 8, 5}, []}
        ],
        do: assert_fuses(@kernel, [whole(shape), whole(kernel)], conv(opts))
  end

  test "images and kernels may be narrow" do
    for type <- [bf: 16, f: 16, s: 8] do
      inputs = [whole({1, 9, 9, 7}, type), whole({3, 3, 7, 21}, type)]
      assert operations(inputs, conv(@last)) == [@kernel]
      assert_fuses(@kernel, inputs, conv(@last))
    end
  end

  test "NaN and infinities reach only the windows that cover them" do
    x = put(whole({2, 9, 9, 7}), %{0 => :nan, 566 => :infinity, 1133 => :neg_infinity})
    assert_fuses(@kernel, [x, whole({3, 3, 7, 9})], conv(@same ++ @last))
  end

  test "bf16 pairs keep a block's roundings, with and without padding" do
    narrow = &HLO.convert(&1, {:bf, 16})

    for opts <- [@same ++ @last, [strides: [2, 1], window_dilations: [1, 2]] ++ @last] do
      block = fn x, kernel, scale ->
        sums = widen(narrow.(conv(opts).(x, kernel)))
        narrow.(HLO.maximum(HLO.multiply(sums, widen(scale)), -90))
      end

      inputs = Enum.map([{2, 9, 8, 38}, {3, 3, 38, 64}, {64}], &whole(&1, {:bf, 16}))
      assert operations(inputs, block) == [@kernel]
      assert_fuses(@kernel, inputs, block)
    end
  end

  describe "narrowed weights" do
    defp narrow(form), do: [target: %{EXLA.Target.new(:host) | weights: form}]
    defp scaled({type, shape, values}, by), do: {type, shape, Enum.map(values, &(&1 * by))}

    test "are within their format's error, whatever the window" do
      for {form, within} <- [bf16: 0.005, int8: 0.02, int4: 0.02],
          {shape, kernel, opts} <- [
            {{2, 5, 6, 64}, {3, 3, 64, 120}, @same ++ @last},
            {{1, 9, 11, 32}, {2, 3, 32, 350},
             [window_dilations: [3, 2], strides: [1, 2]] ++ @last},
            {{1, 4, 4, 288}, {3, 3, 288, 33}, @same ++ @last}
          ] do
        inputs = [noise(shape), noise(kernel)]
        assert text(inputs, conv(opts), narrow(form)) =~ "weights ="
        assert_fuses(@kernel, inputs, conv(opts), [within: within] ++ narrow(form))
      end
    end

    test "give each pixel scales of its own" do
      {type, _shape, first} = noise({1, 4, 4, 64})
      x = {type, {2, 4, 4, 64}, first ++ Enum.map(first, &(&1 * 2 ** -30))}
      found = run([x, noise({3, 3, 64, 128})], conv(@same ++ @last), narrow(:int8))
      {large, small} = Enum.split(found, 2048)
      assert_near(Enum.map(small, &(&1 * 2 ** 30)), large, 1.0e-6, "the faint image")
    end

    test "stay exact where bytes would spoil the images" do
      x = noise({1, 5, 5, 64})
      kernel = noise({3, 3, 64, 128})
      fun = conv(@same ++ @last)

      for inputs <- [
            [put(x, %{700 => 1.0e4}), kernel],
            [put(x, %{700 => :nan}), kernel],
            [scaled(x, 1.0e-36), scaled(kernel, 1.0e30)],
            [scaled(x, 1.0e36), scaled(kernel, 1.0e-30)],
            [noise({1, 5, 5, 65}), noise({3, 3, 65, 128})]
          ],
          do: assert(run(inputs, fun, narrow(:int8)) === run(inputs, fun))
    end

    test "stay exact where dead channels leave the weights of the others too few levels" do
      {type, shape, values} = noise({3, 3, 64, 128})
      dying = Enum.with_index(values, &if(rem(div(&2, 128), 2) == 0, do: &1 * 1.0e-5, else: &1))
      inputs = [noise({1, 5, 5, 64}), {type, shape, dying}]
      fun = conv(@same ++ @last)
      assert run(inputs, fun, narrow(:int8)) === run(inputs, fun)
    end

    test "include those of a small window over a large image, but not for bf16" do
      inputs = [noise({1, 32, 32, 32}), noise({3, 3, 32, 16})]
      fun = conv(@same ++ @last)
      assert text(inputs, fun, narrow(:int8)) =~ "weights ="
      refute text(inputs, fun, narrow(:bf16)) =~ "weights ="
      assert_fuses(@kernel, inputs, fun, [within: 0.02] ++ narrow(:int8))
    end

    test "stay exact where a window only becomes a single point on the way" do
      for {shape, kernel, opts} <- [
            {{1, 9, 9, 257}, {1, 1, 257, 256}, [padding: [{0, 0}, {-1, 1}]] ++ @last},
            {{1, 3, 4, 4, 129}, {2, 1, 1, 129, 256},
             input_axes: [0, 4, 1, 2, 3],
             kernel_axes: [4, 3, 0, 1, 2],
             output_axes: [0, 4, 1, 2, 3]}
          ] do
        inputs = [noise(shape), noise(kernel)]
        plain = run(inputs, conv(opts), platform: nil)
        assert_near(run(inputs, conv(opts), narrow(:int8)), plain, 1.0e-5, inspect(kernel))
      end
    end

    test "are not those of a small window, nor a window that is as large as its result" do
      for inputs <- [
            [noise({1, 9, 9, 32}), noise({3, 3, 32, 32})],
            [noise({1, 9, 9, 32}), noise({7, 7, 32, 64})]
          ],
          do: refute(text(inputs, conv(@last), narrow(:int8)) =~ "weights =")
    end
  end

  test "it holds back for small and f64 convolutions, huge padding, and off the host" do
    [x, kernel] = [whole({1, 9, 9, 8}), whole({3, 3, 8, 16})]
    wide = for {_type, shape, values} <- [x, kernel], do: {{:f, 64}, shape, values}

    refute fires?(:dense_convolutions, [whole({1, 4, 4, 8}), kernel], conv(@last))
    refute fires?(:dense_convolutions, wide, &HLO.convolution(&1, &2, @last))
    refute fires?(:dense_convolutions, [x, kernel], conv([padding: [{50, 0}, {0, 0}]] ++ @last))
    refute fires?(:dense_convolutions, [x, kernel], conv(@last), platform: nil)
  end
end

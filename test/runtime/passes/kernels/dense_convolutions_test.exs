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

  test "it holds back for small and f64 convolutions, huge padding, and off the host" do
    [x, kernel] = [whole({1, 9, 9, 8}), whole({3, 3, 8, 16})]
    wide = for {_type, shape, values} <- [x, kernel], do: {{:f, 64}, shape, values}

    refute fires?(:dense_convolutions, [whole({1, 4, 4, 8}), kernel], conv(@last))
    refute fires?(:dense_convolutions, wide, &HLO.convolution(&1, &2, @last))
    refute fires?(:dense_convolutions, [x, kernel], conv([padding: [{50, 0}, {0, 0}]] ++ @last))
    refute fires?(:dense_convolutions, [x, kernel], conv(@last), platform: nil)
  end
end

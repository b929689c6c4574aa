defmodule EXLA.Pass.Sliding do
  @moduledoc false
  # One view of the operations that slide a window over padded inputs, for the passes that repair
  # them. A `pad` is such an operation too, with a window of one element.

  alias EXLA.Graph.Operation
  alias EXLA.Pass
  alias EXLA.StableHLO.{Constants, Shaping, Value}

  @typedoc "Along an `axis` of `dim` elements, a window of `size` takes that many `positions`."
  @type geometry :: %{
          axis: Value.axis(),
          dim: non_neg_integer(),
          size: non_neg_integer(),
          positions: non_neg_integer(),
          stride: pos_integer(),
          low: integer(),
          high: integer(),
          base_dilation: pos_integer(),
          window_dilation: pos_integer()
        }
  @type replacer :: (Value.t(), filler :: Value.t(), geometry() -> {Value.t(), geometry()})

  @doc "Adds the operation again, after `replace` has had each input for each axis that `needs?` it."
  @spec replace_axes(Operation.t(), (geometry() -> boolean()), replacer()) :: [Value.t()] | nil
  def replace_axes(operation, needs?, replace) do
    axes = axes(operation)

    if Enum.any?(axes, needs?) do
      {inputs, [axes | _]} =
        Enum.unzip(
          for {input, filler} <- inputs(operation) do
            {axes, input} =
              Enum.map_reduce(axes, input, fn axis, x ->
                {x, axis} = if needs?.(axis), do: replace.(x, filler, axis), else: {x, axis}
                {axis, x}
              end)

            {input, axes}
          end
        )

      operands = inputs ++ Enum.drop(operation.operands, length(inputs))
      Pass.again(operation, operands: operands, attributes: attributes(operation.name, axes))
    end
  end

  @doc "A replacer that pads and dilates the input, so that the window need not."
  @spec pad(Value.t(), Value.t(), geometry()) :: {Value.t(), geometry()}
  def pad(x, filler, %{axis: axis} = geometry) do
    amounts = {geometry.low, geometry.high, geometry.base_dilation - 1}

    padded =
      Shaping.pad(
        x,
        filler,
        for(a <- Value.axes(x), do: if(a == axis, do: amounts, else: {0, 0, 0}))
      )

    {padded, %{geometry | low: 0, high: 0, base_dilation: 1}}
  end

  @doc "The geometry of each axis that the window slides along."
  @spec axes(Operation.t()) :: [geometry()]
  def axes(%{operands: [x | _], results: [result | _]} = operation) do
    {axes, result_axes, columns} = columns(operation)

    Enum.zip_with([axes, result_axes | columns], fn [
                                                      axis,
                                                      result_axis,
                                                      size,
                                                      stride,
                                                      {low, high},
                                                      base,
                                                      window
                                                    ] ->
      %{
        axis: axis,
        dim: elem(Value.shape(x), axis),
        size: size,
        positions: elem(Value.shape(result), result_axis),
        stride: stride,
        low: low,
        high: high,
        base_dilation: base,
        window_dilation: window
      }
    end)
  end

  defp columns(%{name: :reduce_window, operands: [x | _], attributes: attributes}) do
    names = ~w(window_dimensions window_strides padding base_dilations window_dilations)a
    {Value.axes(x), Value.axes(x), Enum.map(names, &attributes[&1])}
  end

  defp columns(%{name: :convolution, operands: [_x, kernel], attributes: attributes}) do
    [input: [_, _ | input], kernel: [_, _ | points], output: [_, _ | output]] =
      attributes[:dimension_numbers]

    names = ~w(window_strides padding lhs_dilation rhs_dilation)a
    {input, output, [Value.sizes!(kernel, points) | Enum.map(names, &attributes[&1])]}
  end

  defp columns(%{name: :pad, operands: [x, _filler], attributes: attributes}) do
    ones = Enum.map(Value.axes(x), fn _axis -> 1 end)
    padding = Enum.zip(attributes[:edge_padding_low], attributes[:edge_padding_high])
    dilations = Enum.map(attributes[:interior_padding], &(&1 + 1))
    {Value.axes(x), Value.axes(x), [ones, ones, padding, dilations, ones]}
  end

  defp inputs(%{name: :convolution, operands: [x, _kernel]}),
    do: [{x, Constants.constant(0, Value.type(x))}]

  defp inputs(%{operands: operands, results: results}) do
    {inputs, fillers} = Enum.split(operands, length(results))
    Enum.zip(inputs, fillers)
  end

  defp attributes(:pad, axes) do
    [
      edge_padding_low: Enum.map(axes, & &1.low),
      edge_padding_high: Enum.map(axes, & &1.high),
      interior_padding: Enum.map(axes, &(&1.base_dilation - 1))
    ]
  end

  defp attributes(name, axes) do
    {base, window} =
      if name == :convolution,
        do: {:lhs_dilation, :rhs_dilation},
        else: {:base_dilations, :window_dilations}

    [
      {:window_strides, Enum.map(axes, & &1.stride)},
      {:padding, Enum.map(axes, &{&1.low, &1.high})},
      {base, Enum.map(axes, & &1.base_dilation)},
      {window, Enum.map(axes, & &1.window_dilation)}
    ]
  end
end

defmodule EXLA.Panels do
  @moduledoc false
  # How a quantized matrix lies in memory, and how plain StableHLO reads it.
  #
  # It lies as native/compute/gemm packs it: in panels of `width` columns, each of which is lines of
  # 32-bit words. A word has four rows of one column in `:int8`. In `:int4` it has them for two columns,
  # half a panel apart, and a line of scales follows each group of rows. The columns' extents come last.

  alias EXLA.Graph
  alias EXLA.StableHLO.{Builder, Constants, Elementwise, Indexing, Rounding, Shaping, Value}
  alias EXLA.Typespec

  @enforce_keys [:format, :width, :axis, :matrix]
  defstruct @enforce_keys

  @typedoc "`:axis` is the one of the `:matrix` that products contract, and that a column runs along."
  @type t :: %__MODULE__{
          format: :int8 | :int4,
          width: pos_integer(),
          axis: 0 | 1,
          matrix: Typespec.t()
        }

  @group 32
  @steps div(@group, 4)
  # Those of native/compute/gemm/formats/int4.rs.
  @levels [-128, -103, -83, -66, -51, -38, -25, -12, 0, 13, 26, 40, 55, 71, 90, 113]
  @word {:u, 32}
  @float {:f, 32}

  @doc "The length and the number of the columns."
  @spec sizes(t()) :: [pos_integer()]
  def sizes(%{axis: axis, matrix: %{shape: shape}}),
    do: [elem(shape, axis), elem(shape, 1 - axis)]

  @doc "Where a column's elements, and the columns, lie in the plain matrix."
  @spec strides(t()) :: [pos_integer()]
  def strides(%{axis: 0, matrix: %{shape: {_rows, columns}}}), do: [columns, 1]
  def strides(%{axis: 1, matrix: %{shape: {_rows, columns}}}), do: [1, columns]

  @spec typespec(t()) :: Typespec.t()
  def typespec(%{width: width} = layout) do
    [_depth, columns] = sizes(layout)
    lines = groups(layout) * group_lines(layout) + halves(layout)
    Typespec.tensor(@word, {div(columns + width - 1, width), lines, div(width, halves(layout))})
  end

  @doc "What the kernels need to know of it."
  @spec config(t()) :: keyword()
  def config(layout), do: [weights: to_string(layout.format), width: layout.width]

  @doc "The matrix that the panels stand for, as a composite, which a pass may take in its narrow form."
  @spec matrix(Value.t(), t()) :: Value.t()
  def matrix(panels, layout) do
    Builder.composite(:quantized, [panels], [layout: layout], fn ->
      [_depth, count] = sizes(layout)
      all = columns(panels, layout, Constants.iota(Typespec.tensor({:s, 32}, {count}), 0))
      if layout.axis == 1, do: all, else: Shaping.transpose(all, [1, 0])
    end)
  end

  @doc "The panels and the layout of a value that `matrix/2` has made, or else `nil`."
  @spec of(Graph.t(), Value.t()) :: {Value.t(), t()} | nil
  def of(graph, value) do
    case Graph.producer(graph, value) do
      %{name: :composite, operands: [panels], attributes: [kind: :quantized, layout: layout]} ->
        {panels, layout}

      _other ->
        nil
    end
  end

  @doc "Some columns as the rows of a matrix. The vector `indices` must be in range."
  @spec columns(Value.t(), t(), Value.t()) :: Value.t()
  def columns(panels, %{width: width} = layout, indices) do
    [_panels, lines, lanes] = Value.dims(panels)
    [count] = Value.dims(indices)
    [depth, _columns] = sizes(layout)
    indices = Shaping.reshape(indices, {count, 1})
    places = [Elementwise.divide(indices, width), Elementwise.remainder(indices, lanes)]

    words =
      Indexing.gather(panels, Shaping.concatenate(places, 1), [1, lines, 1],
        offset_dims: [1],
        collapsed_slice_dims: [0, 2],
        start_index_map: [0, 2],
        index_vector_dim: 1
      )

    half = indices |> Elementwise.remainder(width) |> Elementwise.divide(lanes)
    half = Elementwise.convert(half, @word)
    first_extent = lines - halves(layout)

    words
    |> last_axis(0..(first_extent - 1))
    |> Shaping.reshape({count, groups(layout), group_lines(layout)})
    |> fractions(layout.format, half)
    |> Shaping.reshape({count, groups(layout) * @group})
    |> last_axis(0..(depth - 1))
    |> times(extents(last_axis(words, first_extent..(lines - 1)), half))
    |> Rounding.kept()
    |> Elementwise.convert(layout.matrix.type)
  end

  @doc "The lines of the panels that hold the extents, which are NaN for columns that are not finite."
  @spec extents(t()) :: Range.t()
  def extents(layout) do
    lines = elem(typespec(layout).shape, 1)
    (lines - halves(layout))..(lines - 1)
  end

  defp extents(words, half) do
    [_count, halves] = Value.dims(words)
    second? = Elementwise.compare(half, :eq, 1)

    second?
    |> Elementwise.select(last_axis(words, (halves - 1)..(halves - 1)), last_axis(words, 0..0))
    |> Elementwise.bitcast(@float)
  end

  # Of the column's extent.
  defp fractions(groups, :int8, _half) do
    groups
    |> bytes(0xFF)
    |> Elementwise.convert(@float)
    |> Elementwise.subtract(128.0)
    |> Elementwise.divide(127.0)
  end

  defp fractions(groups, :int4, half) do
    shifted =
      &Elementwise.shift_right_logical(&1, along_first(Elementwise.multiply(half, &2), &1))

    scales = shifted.(last_axis(groups, @steps..@steps), 16)
    scales = scales |> Elementwise.shift_left(16) |> Elementwise.bitcast(@float)

    indices =
      shifted.(last_axis(groups, 0..(@steps - 1)), 4)
      |> bytes(0x0F)
      |> Elementwise.convert({:s, 32})

    levels = for level <- @levels, into: <<>>, do: <<level::float-32-native>>

    levels
    |> Constants.from_binary(Typespec.tensor(@float, {16}))
    |> Indexing.take(indices, 0)
    |> times(scales)
  end

  # Some bits of each byte, along a new axis.
  defp bytes(words, mask) do
    shape = Tuple.insert_at(Value.shape(words), 3, 4)
    shifts = Typespec.tensor(@word, shape) |> Constants.iota(3) |> Elementwise.multiply(8)

    words
    |> Shaping.broadcast(shape, [0, 1, 2])
    |> Elementwise.shift_right_logical(shifts)
    |> Elementwise.bitwise_and(mask)
  end

  defp times(x, factors), do: Elementwise.multiply(x, along_first(factors, x))

  # Spreads a value whose last axis has one element over the further axes of another.
  defp along_first(value, like) do
    dims = Enum.drop(Value.dims(value), -1)
    value = Shaping.reshape(value, List.to_tuple(dims))
    Shaping.broadcast(value, Value.shape(like), Value.axes(value))
  end

  defp last_axis(x, range) do
    whole = for dim <- Enum.drop(Value.dims(x), -1), do: 0..(dim - 1)//1
    Indexing.slice(x, whole ++ [range])
  end

  defp groups(layout), do: div(hd(sizes(layout)) + @group - 1, @group)
  defp group_lines(%{format: format}), do: if(format == :int4, do: @steps + 1, else: @steps)
  defp halves(%{format: format}), do: if(format == :int4, do: 2, else: 1)
end

defmodule EXLA.Fuzz.Tensor do
  @moduledoc "A tensor as plain data. Each element has an `EXLA.Fuzz.Radius`."

  import EXLA.Fuzz.Radius, only: [is_exact: 1]

  alias EXLA.{BinaryBuffer, DeviceBuffer}
  alias EXLA.Fuzz.{Number, Radius}
  alias EXLA.Test.Data

  @most_small 6000

  @enforce_keys [:type, :shape, :values, :radii]
  defstruct @enforce_keys

  @type t :: %__MODULE__{
          type: EXLA.Typespec.type(),
          shape: tuple(),
          values: [Number.t()],
          radii: [Radius.t()]
        }

  def new(values, %{type: type, shape: shape}),
    do: %__MODULE__{type: type, shape: shape, values: values, radii: for(_ <- values, do: 0)}

  def filled(value, spec),
    do: new(List.duplicate(Number.nearest(value, spec.type), count(spec)), spec)

  def from_elements(elements, spec) do
    {values, radii} = Enum.unzip(elements)
    %{new(values, spec) | radii: radii}
  end

  def from_binary(data, spec),
    do: data |> decode(spec.type) |> Enum.take(count(spec)) |> new(spec)

  # The VM reads finite floats many times faster by itself.
  defp decode(data, {:f, bits} = type) when bits >= 32 do
    finite = for <<x::float-native-size(^bits) <- data>>, do: x
    if length(finite) * bits == bit_size(data), do: finite, else: Data.decode(data, type)
  end

  defp decode(data, type), do: Data.decode(data, type)

  def from_buffer(buffer), do: from_binary(DeviceBuffer.read(buffer), buffer.typespec)
  def to_buffer(tensor), do: BinaryBuffer.from_binary(to_binary(tensor), typespec(tensor))

  def to_binary(%{values: values, type: type}),
    do: for(value <- values, into: <<>>, do: encode(value, type))

  defp encode(x, {:f, bits}) when is_float(x) and bits >= 32, do: <<x::float-native-size(bits)>>
  defp encode(-0.0, {_kind, 8}), do: <<0x80>>
  defp encode(value, type), do: Data.encode([value], type)

  def typespec(%{type: type, shape: shape}), do: EXLA.Typespec.tensor(type, shape)
  def count(%{shape: shape}), do: Tuple.product(shape)
  def dims(%{shape: shape}), do: Tuple.to_list(shape)
  def rank(%{shape: shape}), do: tuple_size(shape)
  def axes(spec), do: Enum.to_list(0..(rank(spec) - 1)//1)

  @doc "Whether it has too many elements for `Nx.BinaryBackend`, and for most moves."
  def big?(spec), do: count(spec) > @most_small

  def elements(tensor), do: Enum.zip(tensor.values, tensor.radii)
  def exact?(tensor), do: Enum.all?(tensor.radii, &is_exact/1)
  def finite?(tensor), do: Enum.all?(tensor.values, &Number.finite?/1)
  def unknown(tensor), do: %{tensor | radii: for(_ <- tensor.values, do: :infinity)}

  @doc "An f64 tensor of what `fun` makes of each value and its radius."
  def measure(tensor, fun) do
    values = Radius.each(tensor.values, tensor.radii, &Number.nearest(fun.(&1, &2), {:f, 64}))
    new(values, %{tensor | type: {:f, 64}})
  end

  @doc "The elements of the tensor once it is broadcast to `shape`."
  def elements(%{shape: shape} = tensor, shape), do: elements(tensor)

  def elements(tensor, shape) do
    elements = List.to_tuple(elements(tensor))
    dims = List.duplicate(1, tuple_size(shape) - rank(tensor)) ++ dims(tensor)

    dims
    |> Enum.zip(Tuple.to_list(shape))
    |> Enum.reduce([0], fn {dim, size}, offsets ->
      for offset <- offsets, index <- 0..(size - 1)//1, do: offset * dim + rem(index, dim)
    end)
    |> Enum.map(&elem(elements, &1))
  end

  @doc "Replaces each tensor among the arguments of an operation."
  def map_in(%__MODULE__{} = tensor, fun), do: fun.(tensor)
  def map_in(list, fun) when is_list(list), do: Enum.map(list, &map_in(&1, fun))
  def map_in(static, _fun), do: static

  def all_in(args), do: args |> List.flatten() |> Enum.filter(&is_struct(&1, __MODULE__))

  @doc "The positions at which `found` is no right answer."
  def misses(expected, found) do
    for {{{value, radius}, other}, index} <-
          Enum.with_index(Enum.zip(elements(expected), found.values)),
        not Radius.holds?(value, radius, other),
        do: index
  end
end

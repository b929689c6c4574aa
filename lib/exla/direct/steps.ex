defmodule EXLA.Direct.Steps do
  @moduledoc false
  # A tensor that is yet to be computed: the steps of `native/direct` that give it, and their cost.
  # A function here throws `:unsupported` for a type that its step lacks.

  import EXLA.Ops.Types, only: [is_integer_type: 1]

  alias EXLA.{BinaryBuffer, DeviceBuffer, Executable, NIF, Typespec}

  @enforce_keys [:step, :type, :shape, :work]
  defstruct @enforce_keys ++ [rounds?: false]

  @typedoc """
  `:work` is an estimate in nanoseconds. With `:rounds?`, XLA's result may differ in its last bits.
  """
  @type t :: %__MODULE__{
          step: NIF.step(),
          type: Typespec.type(),
          shape: Typespec.shape(),
          work: non_neg_integer(),
          rounds?: boolean()
        }

  @typedoc "The size and the stride of each axis."
  @type axes :: [{pos_integer(), integer()}]

  @per_step 200
  @halves [{:f, 16}, {:bf, 16}]

  defguard is_number_type(type)
           when (is_integer_type(type) and elem(type, 1) >= 8) or type in [{:f, 32}, {:f, 64}]

  @doc "A step on `operands` that adds `work` of its own."
  @spec new(NIF.step(), Typespec.type(), Typespec.shape(), [t()], non_neg_integer()) :: t()
  def new(step, type, shape, operands, work),
    do: add(operands, step, type, shape, work + @per_step, false)

  defp add([%{work: more, rounds?: also?} | rest], step, type, shape, work, rounds?),
    do: add(rest, step, type, shape, work + more, rounds? or also?)

  defp add([], step, type, shape, work, rounds?),
    do: %__MODULE__{step: step, type: type, shape: shape, work: work, rounds?: rounds?}

  @doc "Notes that the last step depends on its order or its method, if it is on floats."
  @spec rounded(t()) :: t()
  def rounded(%{type: type} = x) when is_integer_type(type), do: x
  def rounded(x), do: %{x | rounds?: true}

  @doc "Takes a step that adds or multiplies many elements. It does f32 in f64, as `Nx.BinaryBackend` does."
  @spec accumulated(t(), (t() -> t())) :: t()
  def accumulated(%{type: {:f, 32}} = x, step),
    do: x |> convert({:f, 64}) |> step.() |> rounded() |> convert({:f, 32})

  def accumulated(x, step), do: rounded(step.(x))

  @spec load(Executable.input()) :: t()
  def load(%DeviceBuffer{ref: ref, typespec: %{type: type, shape: shape} = typespec}) do
    check!(typespec)
    %__MODULE__{step: ref, type: type, shape: shape, work: @per_step}
  end

  def load(%BinaryBuffer{data: data, typespec: %{type: type, shape: shape} = typespec}) do
    check!(typespec)
    new({:binary, typespec, data}, type, shape, [], div(byte_size(data), 4))
  end

  @doc "Only whole bytes can be addressed, and there must be some."
  @spec check!(Typespec.t()) :: nil
  def check!(%Typespec{type: {kind, bits}, shape: shape}),
    do: if(bits < 8 or kind == :pred or 0 in Tuple.to_list(shape), do: throw(:unsupported))

  @spec scalar(integer() | :infinity | :neg_infinity, Typespec.type()) :: t()
  def scalar(number, {_kind, bits} = type) when number == 0 or is_integer_type(type),
    do: from_binary(<<number::size(bits)-native>>, type)

  def scalar(:infinity, type), do: single(<<0x7F80_0000::32-native>>, type)
  def scalar(:neg_infinity, type), do: single(<<0xFF80_0000::32-native>>, type)
  def scalar(number, type), do: single(<<number::float-32-native>>, type)

  defp single(data, type), do: data |> from_binary({:f, 32}) |> convert(type)

  defp from_binary(data, type),
    do: load(%BinaryBuffer{data: data, typespec: %Typespec{type: type, shape: {}}})

  @doc "`Nx.as_type/2`."
  @spec convert(t(), Typespec.type()) :: t()
  def convert(%{type: type} = x, type), do: x

  def convert(%{type: from} = x, to) do
    cond do
      is_number_type(from) and is_number_type(to) -> cast(x, to)
      from in @halves -> x |> cast({:f, 32}) |> convert(to)
      # By way of f32, a wider number would be rounded twice.
      to in @halves and elem(from, 1) <= 32 -> x |> convert({:f, 32}) |> cast(to)
      true -> throw(:unsupported)
    end
  end

  defp cast(x, to), do: new({:convert, x.step, to}, to, x.shape, [x], 2 * count(x))

  @doc "In a type that arithmetic is done in."
  @spec worked(t(), Typespec.type()) :: t()
  def worked(x, type) when type in @halves, do: convert(x, {:f, 32})
  def worked(x, type) when is_number_type(type), do: convert(x, type)
  def worked(_x, _type), do: throw(:unsupported)

  @spec worked(t()) :: t()
  def worked(x), do: worked(x, x.type)

  @spec reshape(t(), Typespec.shape()) :: t()
  def reshape(x, shape), do: %{x | shape: shape}

  @doc "The elements that `axes` reach from `start`."
  @spec view(t(), integer(), axes()) :: t()
  def view(x, start, axes) do
    shape = axes |> Enum.map(&elem(&1, 0)) |> List.to_tuple()
    count = Tuple.product(shape)

    if start == 0 and count == count(x) and in_order?(axes, count),
      do: reshape(x, shape),
      else: new({:view, x.step, start, axes}, x.type, shape, [x], 2 * count)
  end

  defp in_order?([{1, _stride} | axes], count), do: in_order?(axes, count)

  defp in_order?([{size, stride} | axes], count),
    do: size * stride == count and in_order?(axes, stride)

  defp in_order?([], _one), do: true

  @doc "Overwrites parts of `target`. Each piece comes with where it starts, and its axes there."
  @spec write(t(), [{t(), integer(), axes()}]) :: t()
  def write(target, pieces) do
    step = {:write, target.step, for({x, start, axes} <- pieces, do: {x.step, start, axes})}
    operands = [target | Enum.map(pieces, &elem(&1, 0))]
    new(step, target.type, target.shape, operands, 2 * count(target))
  end

  @spec transpose(t(), [non_neg_integer()]) :: t()
  def transpose(x, order), do: view(x, 0, pick(axes(x), order))

  @doc "`along` says which axis of `shape` each of `x` becomes. By default they are the last."
  @spec broadcast(t(), Typespec.shape(), [non_neg_integer()] | nil) :: t()
  def broadcast(x, shape, along \\ nil)
  def broadcast(%{shape: shape} = x, shape, nil), do: x

  def broadcast(x, shape, along) do
    along = along || (tuple_size(shape) - tuple_size(x.shape))..(tuple_size(shape) - 1)//1
    strides = for {axis, {size, stride}} <- Enum.zip(along, axes(x)), size > 1, do: {axis, stride}
    stride = &elem(List.keyfind(strides, &1, 0, {&1, 0}), 1)
    view(x, 0, Enum.with_index(Tuple.to_list(shape), &{&1, stride.(&2)}))
  end

  @doc "Those of a tensor in row-major order."
  @spec axes(t() | Typespec.t()) :: axes()
  def axes(%{shape: shape} = x) do
    step = fn size, count -> {{size, div(count, size)}, div(count, size)} end
    shape |> Tuple.to_list() |> Enum.map_reduce(count(x), step) |> elem(0)
  end

  @spec pick(axes(), [non_neg_integer()]) :: axes()
  def pick(axes, numbers), do: Enum.map(numbers, &Enum.fetch!(axes, &1))

  @doc "The numbers of the axes of `x` that are not among these."
  @spec others(t(), [non_neg_integer()]) :: [non_neg_integer()]
  def others(%{shape: shape}, numbers), do: Enum.to_list(0..(tuple_size(shape) - 1)//1) -- numbers

  @spec count(t() | Typespec.t()) :: non_neg_integer()
  def count(%{shape: shape}), do: Tuple.product(shape)

  @doc "How many elements these axes of `x` span."
  @spec count(t(), [non_neg_integer()]) :: pos_integer()
  def count(%{shape: shape}, numbers), do: Enum.reduce(numbers, 1, &(elem(shape, &1) * &2))
end

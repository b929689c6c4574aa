defmodule EXLA.Ops.Movement do
  @moduledoc false
  # Operations that create or rearrange elements.

  import EXLA.Ops.Types

  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.Value
  alias EXLA.Typespec

  @spec names() :: [atom()]
  def names, do: ~w(iota eye reshape squeeze broadcast transpose reverse pad concatenate stack)a

  @spec lower(atom(), Typespec.t(), [term()]) :: Value.t()
  def lower(:iota, out, [nil]), do: lower(:iota, %{out | shape: {Tuple.product(out.shape)}}, [0])
  def lower(:iota, out, [axis]), do: positions(out.shape, axis)

  def lower(:eye, %{shape: shape}, []) do
    HLO.compare(
      positions(shape, tuple_size(shape) - 2),
      :eq,
      positions(shape, tuple_size(shape) - 1)
    )
  end

  def lower(name, out, [x | _axes]) when name in [:reshape, :squeeze],
    do: HLO.reshape(stored(x), out.shape)

  def lower(:broadcast, out, [x, _shape, axes]), do: HLO.broadcast(stored(x), out.shape, axes)
  def lower(:transpose, _out, [x, axes]), do: HLO.transpose(stored(x), axes)
  def lower(:reverse, _out, [x, axes]), do: HLO.reverse(stored(x), axes)

  def lower(:pad, out, [x, filler, amounts]),
    do: HLO.pad(cast(x, storage(out.type)), cast(filler, storage(out.type)), amounts)

  def lower(:concatenate, out, [values, axis]),
    do: values |> Enum.map(&cast(&1, storage(out.type))) |> HLO.concatenate(axis)

  def lower(:stack, out, [values, axis]) do
    slices = Enum.map(values, &HLO.reshape(stored(&1), put_elem(out.shape, axis, 1)))
    lower(:concatenate, out, [slices, axis])
  end

  @doc "The index of each element along `axis`, in a type that holds them all."
  @spec positions(Typespec.shape(), Value.axis()) :: Value.t()
  def positions(shape, axis), do: HLO.iota(Typespec.tensor(index_type(shape), shape), axis)

  @spec index_type(Typespec.shape()) :: Typespec.type()
  def index_type(shape), do: if(Tuple.product(shape) < 2 ** 31, do: {:s, 32}, else: {:s, 64})
end

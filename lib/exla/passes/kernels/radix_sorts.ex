defmodule EXLA.Passes.Kernels.RadixSorts do
  @moduledoc false
  # On a GPU, XLA has a radix sort only for the last axis, unsigned keys and one plain comparison.
  # So each element gets a key whose order is Nx's: NaN last, and both zeros equal.

  use EXLA.Pass, operations: [:composite]

  import EXLA.StableHLO.Elementwise,
    only: [
      bitcast: 2,
      bitwise_and: 2,
      bitwise_not: 1,
      bitwise_xor: 2,
      compare: 3,
      convert: 2,
      select: 3
    ]

  alias EXLA.StableHLO.{Constants, Kernels, Reduction, Shaping, Value}
  alias EXLA.Typespec

  @impl true
  def rewrite(%{attributes: [{:kind, kind} | opts], operands: [x], results: [result]}, _graph)
      when kind in [:sort, :argsort] do
    if Kernels.numbers?(x) do
      swap = Value.with_last(x, opts[:axis])
      x = Shaping.transpose(x, swap)
      last = length(swap) - 1
      key = if opts[:direction] == :desc, do: bitwise_not(key(x)), else: key(x)

      # What goes with a key has to have 16 bits or more.
      carried =
        if kind == :sort,
          do: Kernels.widen(x),
          else: Constants.iota(Typespec.to_type(x.typespec, Value.type(result)), last)

      [key, carried]
      |> Reduction.sort(last, fn [a, _], [b, _] -> compare(a, :lt, b) end)
      |> List.last()
      |> convert(Value.type(result))
      |> Shaping.transpose(swap)
    end
  end

  def rewrite(_other, _graph), do: nil

  defp key(%{typespec: %{type: {:u, _bits}}} = x), do: x

  defp key(%{typespec: %{type: {:s, bits}}} = x),
    do: bitwise_xor(bitcast(x, {:u, bits}), sign(bits))

  defp key(%{typespec: %{type: {:f, bits}}} = x) do
    pattern = bitcast(x, {:u, bits})
    magnitude = bitwise_and(pattern, sign(bits) - 1)
    negative? = compare(pattern, :gt, sign(bits))
    number = select(negative?, bitwise_not(pattern), bitwise_xor(magnitude, sign(bits)))
    select(compare(x, :ne, x), 2 ** bits - 1, number)
  end

  defp sign(bits), do: 2 ** (bits - 1)
end

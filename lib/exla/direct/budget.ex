defmodule EXLA.Direct.Budget do
  @moduledoc false
  # Whether an operation is better computed directly or compiled. Work is in nanoseconds.

  import Bitwise

  alias EXLA.Direct.Steps

  # A compiled run that is too large for a normal scheduler takes this long at the least.
  @always 20_000
  # Beyond this, a result that XLA would round differently is always XLA's.
  @most_rounded 150_000
  # A compilation takes about this long for each operand. XLA fuses a join badly.
  @compilation 15_000_000

  # Each holds the hash of an operation, above the work that has gone into it.
  @slots 1024
  @work_bits 36

  @spec init() :: :ok
  def init, do: :persistent_term.put(__MODULE__, :atomics.new(@slots, signed: false))

  @doc """
  An operation whose bits are the same on both paths is compiled once it has
  cost as much as that takes. Any other is judged by its shapes alone.
  """
  @spec spend?(Steps.t(), atom(), [term()]) :: boolean()
  def spend?(%Steps{work: work}, _name, _args) when work <= @always, do: true
  def spend?(%Steps{work: work, rounds?: true}, _name, _args), do: work <= @most_rounded

  def spend?(%Steps{work: work, type: type, shape: shape}, name, args) do
    operands = for %{typespec: typespec} <- List.flatten(args), do: typespec
    spent({name, type, shape, operands}, work) <= @compilation * (length(operands) + 1)
  end

  # A race or a collision loses a count, which only puts off a compilation.
  defp spent(operation, work) do
    slots = :persistent_term.get(__MODULE__)
    hash = :erlang.phash2(operation)
    index = rem(hash, @slots) + 1
    limit = (1 <<< @work_bits) - 1
    held = :atomics.get(slots, index)
    total = if held >>> @work_bits == hash, do: (held &&& limit) + work, else: work
    :atomics.put(slots, index, hash <<< @work_bits ||| min(total, limit))
    total
  end
end

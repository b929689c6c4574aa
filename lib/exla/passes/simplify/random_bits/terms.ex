defmodule EXLA.Passes.Simplify.RandomBits.Terms do
  @moduledoc false
  # Runs a region of integer arithmetic on names in place of tensors. Values of one size that have
  # equal terms are equal, element by element.
  #
  # An integer stands for a tensor that is full of it. In a value that is larger than the tensor of a
  # name, each element of that tensor is repeated where it is. A reshape and a broadcast along the last
  # axes keep to that, and so change no term. No other movement is known.

  import Bitwise

  alias EXLA.Graph
  alias EXLA.Graph.{Operation, Region}
  alias EXLA.StableHLO.Value

  @typedoc "An `:element` is taken from a vector, and is `:widened` from u8 to u32."
  @type t ::
          integer()
          | atom()
          | {:element, atom(), non_neg_integer()}
          | {:widened, t()}
          | combination()
  @type combination :: {Operation.name(), [t()], size :: pos_integer()}

  @arithmetic [:add, :subtract, :xor, :or, :shift_left, :shift_right_logical]

  # These bound the work. A term that shares its parts can double with each operation.
  @largest 2000
  @most_steps 8

  @doc "The terms of a region's results, or `nil` if it does anything that is not known here."
  @spec run(Graph.t(), Region.t(), [t()]) :: [t()] | nil
  def run(graph, region, arguments) do
    shapes = Map.new(Enum.zip(arguments, Enum.map(region.parameters, &Value.shape/1)))
    region(region, arguments, %{}, %{graph: graph, shapes: shapes, nested?: false})
  catch
    :unknown -> nil
  end

  @doc "The integer that fills a value, if a constant that is only spread out or converted does."
  @spec integer(Graph.t(), Value.t()) :: integer() | nil
  def integer(graph, value) do
    case Graph.producer(graph, value) do
      %{name: :constant, attributes: [value: {:splat, n}]} when is_integer(n) ->
        wrap(n, Value.type(value))

      %{name: name, operands: [x]} when name in [:convert, :reshape, :broadcast_in_dim] ->
        if n = integer(graph, x), do: wrap(n, Value.type(value))

      _other ->
        nil
    end
  end

  @doc "The term of an operation on u32. Neither order nor grouping shows where it does not matter."
  @spec combine(Operation.name(), t(), t()) :: combination()
  def combine(name, a, b) when name in [:add, :xor, :or],
    do: {name, Enum.sort(parts(name, a) ++ parts(name, b)), size(a) + size(b)}

  def combine(name, a, b), do: {name, [a, b], size(a) + size(b)}

  @doc "Whether a broadcast repeats each element where it is."
  @spec stretches?(Operation.t()) :: boolean()
  def stretches?(%{operands: [x], results: [result], attributes: [broadcast_dimensions: axes]}) do
    kept = for {axis, dim} <- Enum.zip(axes, Value.dims(x)), dim != 1, do: axis
    long = for {dim, axis} <- Enum.with_index(Value.dims(result)), dim != 1, do: axis
    List.starts_with?(long, kept)
  end

  defp parts(name, {name, parts, _size}), do: parts
  defp parts(_name, term), do: [term]

  defp size({_name, parts, size}) when is_list(parts), do: size
  defp size(_leaf), do: 1

  defp region(region, arguments, known, context) do
    known =
      Enum.reduce(region.operations, bind(known, region.parameters, arguments), fn op, known ->
        operands = Enum.map(op.operands, &fetch(&1, known, context))
        bind(known, op.results, results(op, operands, known, context))
      end)

    Enum.map(region.results, &fetch(&1, known, context))
  end

  defp bind(known, values, terms),
    do: Enum.into(Enum.zip_with(values, terms, &{&1.id, &2}), known)

  defp fetch(value, known, context),
    do: known[value.id] || integer(context.graph, value) || throw(:unknown)

  defp results(
         %{name: :while, regions: [condition, body]},
         state,
         known,
         %{nested?: false} = outer
       ) do
    context = %{outer | nested?: true}

    Enum.reduce_while(0..@most_steps, state, fn step, state ->
      case region(condition, state, known, context) do
        [0] -> {:halt, state}
        [1] when step < @most_steps -> {:cont, region(body, state, known, context)}
        _other -> throw(:unknown)
      end
    end)
  end

  defp results(%{results: [result]} = operation, operands, _known, context),
    do: [term(operation, operands, Value.type(result), context) || throw(:unknown)]

  defp results(_operation, _operands, _known, _context), do: throw(:unknown)

  defp term(%{name: :constant, results: [x]}, [], _type, context), do: integer(context.graph, x)
  defp term(%{name: :reshape}, [x], _type, _context), do: x

  defp term(%{name: :broadcast_in_dim} = broadcast, [x], _type, _context),
    do: if(is_integer(x) or stretches?(broadcast), do: x)

  defp term(%{name: :slice, operands: [whole], results: [part]}, [x], _type, _context),
    do: if(whole.typespec == part.typespec, do: x)

  defp term(%{name: :dynamic_slice, operands: [table, _], results: [one]}, [name, at], _, context)
       when is_atom(name) and is_integer(at) do
    count = Value.size(table)

    if context.shapes[name] == {count} and Value.size(one) == 1 and at in 0..(count - 1)//1,
      do: {:element, name, at}
  end

  defp term(%{name: :convert}, [n], type, _context) when is_integer(n), do: wrap(n, type)

  defp term(%{name: :convert, operands: [narrow]}, [x], {:u, 32}, _context),
    do: if(Value.type(narrow) == {:u, 8}, do: {:widened, x})

  defp term(%{name: :compare, attributes: [comparison_direction: direction]}, [a, b], _, _context)
       when is_integer(a) and is_integer(b) do
    holding = if a < b, do: [:lt, :le, :ne], else: [:gt, :ge, :ne]
    holding = if a == b, do: [:eq, :le, :ge], else: holding
    if direction in holding, do: 1, else: 0
  end

  defp term(%{name: :add}, [a, b], type, _context) when is_integer(a) and is_integer(b),
    do: wrap(a + b, type)

  defp term(%{name: name}, [a, b], {:u, 32}, _context) when name in @arithmetic,
    do: if(size(a) + size(b) <= @largest, do: combine(name, a, b))

  defp term(_operation, _operands, _type, _context), do: nil

  defp wrap(n, {:u, bits}), do: n &&& (1 <<< bits) - 1
  defp wrap(n, {:s, bits}), do: wrap(n + (1 <<< (bits - 1)), {:u, bits}) - (1 <<< (bits - 1))
  defp wrap(_n, _type), do: nil
end

defmodule EXLA.Graph.InPlace do
  @moduledoc false
  # Which results can take over the memory of another value, as an update of a slice does.
  # It needs no index of the graph, so it also takes regions that a pass has just rewritten.

  alias EXLA.Graph.{Operation, Region}
  alias EXLA.StableHLO.Value
  alias EXLA.{Target, Typespec}

  @typedoc "The value from outside that a result is, or is an update of. A token has the one before."
  @type origin :: {:kept | :updated, Value.t()} | nil

  # A copy of fewer bytes costs less than what avoids it.
  @least 8192

  @doc "Whether a copy of the value is worth avoiding."
  @spec large?(Value.t(), Target.t()) :: boolean()
  def large?(x, target) do
    Value.type(x) != :token and Value.size(x) > 1 and
      Typespec.bytes(x.typespec) >= Target.least(target, @least)
  end

  @doc "The large values that an operation or a region may update."
  @spec updated(Region.t() | Operation.t(), Target.t()) :: [Value.t()]
  def updated(code, target), do: large(:updated, code, target)

  @doc "The large values that a region may return as they are."
  @spec kept(Region.t(), Target.t()) :: [Value.t()]
  def kept(region, target), do: large(:kept, region, target)

  defp large(how, code, target),
    do: for({^how, x} <- origins(code), large?(x, target), uniq: true, do: x)

  @doc "The origin of each result."
  @spec origins(Region.t() | Operation.t()) :: [origin()]
  def origins(%Region{} = region) do
    made =
      Enum.reduce(region.operations, %{}, fn operation, made ->
        operation
        |> origins()
        |> Enum.zip_reduce(operation.results, made, &Map.put(&3, &2.id, trace(&1, made)))
      end)

    Enum.map(region.results, &trace({:kept, &1}, made))
  end

  def origins(%{name: name, operands: [x | _], results: [_one]})
      when name in [:dynamic_update_slice, :scatter],
      do: [{:updated, x}]

  def origins(%{name: :if, regions: [on_true, on_false]}) do
    Enum.zip_with(origins(on_true), origins(on_false), fn
      _first, {:updated, _outer} = second -> second
      first, second -> first || second
    end)
  end

  def origins(%{name: :while, operands: initial, regions: [_condition, body]}) do
    Enum.zip_with([initial, body.parameters, origins(body)], fn
      [first, before, {:updated, before}] -> {:updated, first}
      [first, _before, _next] -> {:kept, first}
    end)
  end

  def origins(%{operands: operands, results: results}) do
    token = Enum.find(operands, &(Value.type(&1) == :token))
    for result <- results, do: if(token && Value.type(result) == :token, do: {:kept, token})
  end

  defp trace(nil, _made), do: nil

  defp trace({how, %Value{id: id}} = origin, made) do
    case made do
      %{^id => {:kept, outer}} -> {how, outer}
      %{^id => updated_or_nil} -> updated_or_nil
      %{} -> origin
    end
  end
end

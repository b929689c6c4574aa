defmodule EXLA.Passes.Simplify.GroupedHeads do
  @moduledoc false
  # Heads that share their keys and values get a copy each before those go into the cache. This keeps
  # one in the cache, and repeats it afterwards, where attention reads through the repeat.
  #
  # An update or a loop takes every nth head of what it was given, and repeats what it gives. Those
  # slices then cancel the repeats before them.

  @behaviour EXLA.Pass

  alias EXLA.Fusion.View
  alias EXLA.{Graph, Pass}
  alias EXLA.StableHLO.{Builder, Constants, Elementwise, Indexing, Shaping, Value}

  @typep repeat :: {Value.axis(), times :: pos_integer()}

  @impl true
  def run(graph, _target) do
    if :dynamic_update_slice in graph.names,
      do: settle(graph),
      else: graph
  end

  defp settle(graph) do
    case Pass.rewrite_each(graph, [:while, :dynamic_update_slice, :slice], __MODULE__, &rewrite/2) do
      ^graph -> graph
      simpler -> settle(simpler)
    end
  end

  @impl true
  def rewrite(%{name: :dynamic_update_slice, operands: [x, update | starts]} = operation, graph) do
    with {_axis, _times} = repeat <- written(graph, operation),
         true <- repeats?(graph, x, repeat, nil) and multiplied?(graph, hd(operation.results)) do
      once(x, repeat)
      |> Indexing.dynamic_update_slice(once(update, repeat), starts)
      |> again(repeat)
    end
  end

  def rewrite(%{name: :while, operands: initial, regions: [condition, body]} = loop, graph) do
    repeats =
      Enum.zip_with([initial, body.parameters, body.results], fn [first, before, next] ->
        repeat = written(graph, Graph.producer(graph, next))

        if repeat && repeats?(graph, first, repeat, nil) && repeats?(graph, next, repeat, before) &&
             multiplied?(graph, next),
           do: repeat
      end)

    if Enum.any?(repeats) do
      each =
        &Enum.zip_with(&1, repeats, fn x, repeat -> if repeat, do: &2.(x, repeat), else: x end)

      state = each.(initial, &once/2)
      typespecs = Enum.map(state, & &1.typespec)
      inline = &Pass.inline(&1, each.(&2, fn x, repeat -> again(x, repeat) end))

      regions = [
        Builder.region(typespecs, &inline.(condition, &1)),
        Builder.region(typespecs, fn state -> each.(inline.(body, state), &once/2) end)
      ]

      loop
      |> Pass.again(operands: state, typespecs: typespecs, regions: regions)
      |> each.(&again/2)
    end
  end

  def rewrite(%{name: :slice, operands: [x], results: [result], attributes: attributes}, graph) do
    with [{times, axis}] <- Enum.filter(Enum.with_index(attributes[:strides]), &(elem(&1, 0) > 1)),
         true <- Value.size(result) * times == Value.size(x) and Value.size(x) > 0,
         true <- rem(Enum.at(Value.dims(x), axis), times) == 0 do
      case {Graph.zeros?(graph, x), source(graph, x)} do
        {false, {source, {^axis, ^times}}} ->
          source |> Shaping.reshape(Value.shape(result)) |> Elementwise.convert(Value.type(x))

        {true, _source} ->
          Constants.constant(0, Value.type(x), Value.shape(result))

        _other ->
          nil
      end
    else
      _other -> nil
    end
  end

  # How an update repeats its heads, if it writes all of them.
  @spec written(Graph.t(), Graph.Operation.t() | nil) :: repeat() | nil
  defp written(graph, %{name: :dynamic_update_slice, operands: [x, update | _starts]}) do
    with {_source, {axis, _times} = repeat} <- source(graph, update),
         true <- Value.sizes!(x, [axis]) == Value.sizes!(update, [axis]),
         do: repeat,
         else: (_other -> nil)
  end

  defp written(_graph, _other), do: nil

  # Whether a value's heads are repeated so, given that those of `assumed` are.
  defp repeats?(graph, value, repeat, assumed) do
    producer = Graph.producer(graph, value)

    value == assumed or Graph.zeros?(graph, value) or
      match?({_source, ^repeat}, source(graph, value)) or
      (written(graph, producer) == repeat and
         repeats?(graph, hd(producer.operands), repeat, assumed))
  end

  # What has each of a value's heads once, and how they are repeated.
  defp source(graph, value) do
    views = if Value.size(value) > 0, do: View.all(View.new(value), graph), else: []

    Enum.find_value(views, fn %{source: source, factors: factors} ->
      repeat =
        case factors do
          [{times, 0}, {run, 1}] -> repeat(value, times, run)
          [{_runs, run}, {times, 0}, {run, 1}] -> repeat(value, times, run)
          _other -> nil
        end

      repeat && Value.size(source) * elem(repeat, 1) == Value.size(value) && {source, repeat}
    end)
  end

  defp repeat(value, times, run) do
    dims = Value.dims(value)

    Enum.find_value(Enum.with_index(dims), fn {dim, axis} ->
      rem(dim, times) == 0 and Enum.product(Enum.drop(dims, axis + 1)) == run and {axis, times}
    end)
  end

  # Anything else than a product would have XLA write the repeats out, at every step.
  defp multiplied?(graph, value) do
    Enum.any?(Graph.users(graph, value), fn
      %{name: name, results: [moved]} when name in [:transpose, :reshape, :convert] ->
        multiplied?(graph, moved)

      user ->
        match?(%{name: :dot_general}, user)
    end)
  end

  defp once(x, {axis, times}) do
    whole = Enum.with_index(Value.dims(x), &(0..(&1 - 1)//if(&2 == axis, do: times, else: 1)))
    Indexing.slice(x, whole)
  end

  defp again(x, {axis, times}) do
    shape = Value.shape(x)
    kept = Enum.map(Value.axes(x), &if(&1 > axis, do: &1 + 1, else: &1))

    x
    |> Shaping.broadcast(Tuple.insert_at(shape, axis + 1, times), kept)
    |> Shaping.reshape(put_elem(shape, axis, elem(shape, axis) * times))
  end
end

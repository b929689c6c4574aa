defmodule EXLA.Defn.Recompilation do
  @moduledoc false
  # Says what has changed since a function's last compilation, for `:debug` and `:check_recompilation`.
  # Every compilation is noted, since one turns `:debug` on only after the first. It remembers
  # digests and small terms, so that no tensor is kept alive.

  require Logger

  alias EXLA.{Cache, Closure, Reloads, Settings, Tensors}
  alias EXLA.Defn.{Options, Paths}
  alias Nx.Defn.Composite

  @most_leaves 10_000

  @doc "Notes that `key` is about to be compiled."
  @spec note(term(), [Nx.Container.t()], Options.t()) :: :ok
  def note(key, vars, options) when is_function(key) do
    {code, captured} = split(key)

    now = %{
      arguments: arguments(vars),
      captured: captured,
      options: Options.key(options),
      generation: Reloads.generation()
    }

    before = Cache.swap({:last_compiled, code}, now)
    limit = Settings.get!(:check_recompilation)

    if options.debug and before != nil,
      do: Logger.debug("EXLA compiles #{inspect(key)} again: #{change(before, now)}")

    if is_integer(limit) and count({code, now.generation}, now.arguments) == limit,
      do: warn(key, limit, before && change(before, now))

    :ok
  end

  def note(_key, _vars, _options), do: :ok

  defp count(code, arguments) do
    {_status, counter} =
      Cache.fetch({:compilations, code, arguments}, fn -> :atomics.new(1, []) end)

    :atomics.add_get(counter, 1, 1)
  end

  defp warn(key, limit, change) do
    Logger.warning(
      "EXLA has compiled #{inspect(key)} #{limit} times with the same input shapes. " <>
        if(change, do: "This time #{change}. ", else: "") <>
        "Pass changing tensors as explicit function arguments"
    )
  end

  # Nx and Axon wrap all functions alike, so those that a function captures are a part of its code.
  defp split(fun) do
    if whole = Closure.key(fun) do
      {code, values} =
        [fun]
        |> Stream.unfold(&next_leaf/1)
        |> Enum.take(@most_leaves)
        |> Enum.split_with(&match?({:code, _code}, &1))

      # The last stands for what lies beyond the leaves that are kept.
      {Enum.uniq(code), Enum.map(values, &summary/1) ++ [{:erlang.phash2(elem(whole, 0)), nil}]}
    else
      {elem(open(fun), 0), :expression}
    end
  end

  # In IEx all functions have one code, and hold their clauses after what they capture.
  defp open(fun) do
    case Map.new(Function.info(fun)) do
      %{module: :erl_eval, env: [state]} when is_tuple(state) ->
        clauses = elem(state, tuple_size(state) - 1)
        {:erlang.phash2(clauses), Enum.filter(Tuple.to_list(state), &is_map/1)}

      %{module: module, name: name, arity: arity, env: env} ->
        {{module, name, arity}, env}
    end
  end

  defp next_leaf([]), do: nil
  defp next_leaf([%Nx.Tensor{} = tensor | rest]), do: {tensor, rest}
  defp next_leaf([[] | rest]), do: next_leaf(rest)
  defp next_leaf([[head | tail] | rest]), do: next_leaf([head, tail | rest])

  defp next_leaf([tuple | rest]) when is_tuple(tuple),
    do: next_leaf([Tuple.to_list(tuple) | rest])

  defp next_leaf([map | rest]) when is_map(map), do: next_leaf([Map.to_list(map) | rest])

  defp next_leaf([fun | rest]) when is_function(fun) do
    {code, captured} = open(fun)
    {{:code, code}, [captured | rest]}
  end

  defp next_leaf([leaf | rest]), do: {leaf, rest}

  defp summary(%Nx.Tensor{} = tensor),
    do: {:erlang.phash2(elem(Closure.key(tensor), 0)), "a tensor #{describe(tensor)}"}

  defp summary(data) when is_bitstring(data),
    do: {:erlang.phash2(Closure.identity(data)), inspect(data, limit: 5, printable_limit: 40)}

  defp summary(leaf) when is_reference(leaf), do: {:erlang.phash2(leaf), inspect(leaf)}
  defp summary(leaf), do: leaf

  defp show({_digest, text}), do: text
  defp show(leaf), do: inspect(leaf)

  defp arguments(vars) do
    paths = Paths.of(vars)
    Enum.with_index(Composite.flatten_list(vars), &{Paths.name(paths, &2), describe(&1)})
  end

  defp describe(%Nx.Tensor{names: names, vectorized_axes: axes} = tensor) do
    named = if Enum.any?(names), do: " named #{inspect(names)}"
    vectorized = if axes != [], do: " vectorized as #{inspect(axes)}"
    "#{Tensors.typespec(tensor)}#{named}#{vectorized}"
  end

  defp change(%{arguments: same} = before, %{arguments: same} = now) do
    cond do
      now.captured == :expression -> "it captures a large expression, so it is never cached"
      before.captured !== now.captured -> capture_change(before.captured, now.captured)
      before.options != now.options -> "its options changed"
      before.generation != now.generation -> "a module was recompiled"
      true -> "it was not in the cache, though its arguments' shapes and its options are the same"
    end
  end

  defp change(%{arguments: before}, %{arguments: now}) do
    earlier = Map.new(before)

    case Enum.find(now, fn {name, new} -> earlier[name] != new end) do
      {name, new} when is_map_key(earlier, name) ->
        "#{name} changed from #{earlier[name]} to #{new}"

      {name, _new} ->
        "#{name} is new"

      nil when length(before) == length(now) ->
        "the order of its tensors changed"

      nil ->
        "#{elem(hd(before -- now), 0)} is gone"
    end
  end

  defp capture_change(before, now) do
    case is_list(before) && Enum.find(Enum.zip(before, now), fn {old, new} -> old !== new end) do
      {old, new} when elem(old, 1) == nil or elem(new, 1) == nil -> "a captured value changed"
      {{_, same}, {_, same}} -> "a captured value changed, which is #{same}"
      {old, new} -> "a captured value changed from #{show(old)} to #{show(new)}"
      _longer_or_shorter -> "a captured value changed"
    end
  end
end

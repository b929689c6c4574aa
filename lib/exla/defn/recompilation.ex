defmodule EXLA.Defn.Recompilation do
  @moduledoc false
  # Says what has changed since a function's last compilation, for `:debug` and `:check_recompilation`.
  # It remembers digests and short texts, so that no tensor is kept alive.

  require Logger

  alias EXLA.{Cache, Closure, Reloads, Settings, Tensors}
  alias EXLA.Defn.Options
  alias Nx.Defn.Composite

  @most_leaves 10_000

  @doc "Notes that `key` is about to be compiled."
  @spec note(term(), [Nx.Container.t()], Options.t()) :: :ok
  def note(key, vars, options) do
    limit = Settings.get!(:check_recompilation)

    if is_function(key) and (options.debug or is_integer(limit)) do
      {code, captured} = split(key)

      now = %{
        arguments: arguments(vars),
        captured: captured,
        options: Options.key(options),
        generation: Reloads.generation()
      }

      change = change(Cache.swap({:last_compiled, code}, now), now)

      if options.debug && change,
        do: Logger.debug("EXLA compiles #{inspect(key)} again: #{change}")

      if count({code, now.generation}, now.arguments) == limit, do: warn(key, limit, change)
    end

    :ok
  end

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

  # In IEx all functions have one code, and hold their clauses after what they capture.
  defp split(fun) do
    case Map.new(Function.info(fun)) do
      %{module: :erl_eval, env: [state]} when is_tuple(state) ->
        clauses = elem(state, tuple_size(state) - 1)
        {:erlang.phash2(clauses), leaves(Enum.filter(Tuple.to_list(state), &is_map/1), fun)}

      %{module: module, name: name, arity: arity, env: env} ->
        {{module, name, arity}, leaves(env, fun)}
    end
  end

  defp leaves(env, fun) do
    if Closure.key(fun),
      do: [env] |> Stream.unfold(&next_leaf/1) |> Enum.take(@most_leaves) |> Enum.map(&summary/1),
      else: :expression
  end

  defp next_leaf([]), do: nil
  defp next_leaf([%Nx.Tensor{} = tensor | rest]), do: {tensor, rest}
  defp next_leaf([[] | rest]), do: next_leaf(rest)
  defp next_leaf([[head | tail] | rest]), do: next_leaf([head, tail | rest])

  defp next_leaf([tuple | rest]) when is_tuple(tuple),
    do: next_leaf([Tuple.to_list(tuple) | rest])

  defp next_leaf([map | rest]) when is_map(map), do: next_leaf([Map.to_list(map) | rest])

  defp next_leaf([fun | rest]) when is_function(fun) do
    info = Function.info(fun)
    {{info[:module], info[:name]}, [info[:env] | rest]}
  end

  defp next_leaf([leaf | rest]), do: {leaf, rest}

  defp summary(%Nx.Tensor{} = tensor),
    do: {:erlang.phash2(tensor), "a tensor #{describe(tensor)}"}

  defp summary(leaf), do: {:erlang.phash2(leaf), inspect(leaf, limit: 5, printable_limit: 40)}

  defp arguments(vars),
    do: for(var <- vars, do: Enum.map(Composite.flatten_list([var]), &describe/1))

  defp describe(%Nx.Tensor{names: names, vectorized_axes: axes} = tensor) do
    named = if Enum.any?(names), do: " named #{inspect(names)}"
    vectorized = if axes != [], do: " vectorized as #{inspect(axes)}"
    "#{Tensors.typespec(tensor)}#{named}#{vectorized}"
  end

  defp change(nil, _first), do: nil

  defp change(%{arguments: same} = before, %{arguments: same} = now) do
    cond do
      now.captured == :expression -> "it captures a large expression, so it is never cached"
      before.captured != now.captured -> capture_change(before.captured, now.captured)
      before.options != now.options -> "its options changed"
      before.generation != now.generation -> "a module was recompiled"
      true -> "it was not in the cache, though its arguments' shapes and its options are the same"
    end
  end

  defp change(%{arguments: before}, %{arguments: now}) do
    case first_difference(before, now) do
      {n, [old], [new]} ->
        "argument #{n} changed from #{old} to #{new}"

      {n, old, new} when length(old) == length(new) ->
        {tensor, old, new} = first_difference(old, new)
        "tensor #{tensor} of argument #{n} changed from #{old} to #{new}"

      {n, old, new} ->
        "argument #{n} changed from #{length(old)} tensor(s) to #{length(new)}"

      nil ->
        "the number of its arguments changed"
    end
  end

  defp capture_change(before, now) do
    case is_list(before) && first_difference(before, now) do
      {_n, {_, same}, {_, same}} -> "a captured value changed, which is #{same}"
      {_n, {_, old}, {_, new}} -> "a captured value changed from #{old} to #{new}"
      _longer_or_shorter -> "a captured value changed"
    end
  end

  defp first_difference(before, now) do
    Enum.find_value(Enum.with_index(Enum.zip(before, now), 1), fn {{old, new}, n} ->
      if old != new, do: {n, old, new}
    end)
  end
end

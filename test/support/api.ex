defmodule EXLA.Test.API do
  @moduledoc "The public functions, as the documentation has them, and ill-formed calls of them."

  def modules do
    for module <- Application.spec(:exla, :modules),
        not String.starts_with?(inspect(module), "EXLA.Test"),
        not String.ends_with?(inspect(module), "Case"),
        match?({:docs_v1, _, _, _, doc, _, _} when doc != :hidden, Code.fetch_docs(module)),
        do: module
  end

  def functions(module) do
    {:docs_v1, _, _, _, _, _, entries} = Code.fetch_docs(module)

    for {{:function, name, arity}, _, _, doc, _} <- entries,
        doc != :hidden,
        name != :__struct__,
        do: {name, arity, doc}
  end

  @doc "Replaces a part of `term`, at any depth, with something that does not belong there."
  def spoil(term) do
    case {term, :rand.uniform(4)} do
      {[_ | _], choice} when choice > 1 ->
        spoil_one(term)

      {_, choice} when is_tuple(term) and term != {} and choice > 1 ->
        List.to_tuple(spoil_one(Tuple.to_list(term)))

      {%{}, choice} when map_size(term) > 0 and choice > 1 ->
        Map.update!(term, Enum.random(Map.keys(term)), &spoil/1)

      _whole ->
        Enum.random(junk())
    end
  end

  def spoil_one(list), do: List.update_at(list, :rand.uniform(length(list)) - 1, &spoil/1)

  defp junk do
    [
      nil,
      true,
      :infinity,
      :nope,
      -1,
      0,
      1,
      7,
      2 ** 31,
      2 ** 63,
      -(2 ** 64),
      2 ** 200,
      1.5,
      1.0e308
    ] ++
      [
        "",
        "a\0b",
        <<255>>,
        <<1::3>>,
        [],
        [1 | 2],
        [[]],
        [nope: 1],
        [-1],
        {},
        {-1},
        {2 ** 40, 2 ** 40}
      ] ++
      [%{}, %{__struct__: URI}, make_ref(), self(), &Function.identity/1, 1..0//-1, {:f, 7}]
  end

  @doc "What went wrong, unless `call` returns or raises an exception with something to say."
  def complaint(label, call) do
    task = Task.async(fn -> try_call(call) end)

    case Task.yield(task, 20_000) || Task.shutdown(task, :brutal_kill) do
      {:ok, :ok} -> nil
      other -> "#{label.()}: #{inspect(other, printable_limit: 120, limit: 8)}"
    end
  end

  defp try_call(call) do
    call.()
    :ok
  rescue
    # These name the function, and show the arguments.
    _error in [FunctionClauseError, BadArityError] ->
      :ok

    error in [ArgumentError, RuntimeError] ->
      if Exception.message(error) == "argument error",
        do: {error, origin(__STACKTRACE__)},
        else: :ok

    error ->
      {error.__struct__, origin(__STACKTRACE__)}
  end

  defp origin(stacktrace),
    do: Enum.map_join(Enum.take(stacktrace, 2), " < ", &"#{elem(&1, 1)}:#{elem(&1, 3)[:line]}")
end

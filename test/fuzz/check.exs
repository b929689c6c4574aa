defmodule EXLA.Fuzz.Check do
  @moduledoc "Compares a compiled program with its references. It runs in the child VM."

  import EXLA.Fuzz.Radius, only: [is_exact: 1]

  alias EXLA.Fuzz.{Direct, Ops, Program, Quantizing, Reach, Repeat, Tensor}

  @typedoc """
  `:same` comes with the number of elements that had to be `:exact`, were `:bounded`, or could be
  anything, and of the operations that were also `:direct`. Each mark of `EXLA.Fuzz.Reach` that the
  program has met counts as 1. A finding has a kind, a cause that like findings share, and a description.
  """
  @type outcome :: {:same, %{(atom() | Reach.mark()) => non_neg_integer()}} | :refused | finding()
  @type finding :: {:finding, kind :: atom(), cause :: term(), String.t()}

  @doc "A `:quick` check becomes a `:thorough` one unless it finds the results right."
  def run(layer, program, effort) do
    rounded = Quantizing.round_arguments(program)
    {vars, tensors} = Program.arguments(rounded)

    case layer.infer(rounded, vars) do
      {:ok, _specs} ->
        compare(layer, rounded, Repeat.runs(tensors, layer.compile(rounded)), effort)

      :error ->
        :refused
    end
  rescue
    error ->
      message = Exception.message(error)
      kind = if message =~ "would crash XLA", do: :abort, else: :error

      {:finding, kind, gist(message),
       Exception.format(:error, error, Enum.take(__STACKTRACE__, 5))}
  catch
    {:disagreement, name, expected, found} ->
      {:finding, :operation, name,
       "eager #{name}, against the binary backend: " <> describe(expected, found)}

    {:rounding, name, expected, found} ->
      {:finding, :rounding, name, "compiled #{name}, against f64: " <> describe(expected, found)}

    # The binary backend is itself off in places, so only the compiled operation has the last word.
    {:direct, _name, _expected, _found} when effort == :quick ->
      run(layer, program, :thorough)

    {:direct, name, expected, found} ->
      {:finding, :direct, name,
       "direct #{name}, against the reference: " <> describe(expected, found)}
  end

  @doc "Compares a program of `EXLA.Fuzz.Ops` on any client with what the reference gave earlier."
  def on_client(name, program, expected) do
    {_vars, tensors} = Program.arguments(program)
    run = Ops.compile(program, EXLA.Client.fetch!(name))
    outputs = run.(Enum.map(tensors, &Tensor.to_buffer/1))
    pairs = Enum.zip(expected, Enum.map(outputs, &Tensor.from_buffer/1))

    case Enum.find(pairs, fn {expected, found} -> differs?(expected, found) end) do
      nil -> :same
      {expected, found} -> {:finding, :difference, nil, describe(expected, found)}
    end
  rescue
    error -> {:finding, :error, nil, Exception.message(error)}
  end

  defp compare(layer, program, runs, effort) do
    expected = layer.one_by_one(program, effort)

    differences =
      for {run, results} <- runs,
          {{expected, found}, index} <- Enum.with_index(Enum.zip(expected, results)),
          differs?(expected, found) do
        {:finding, :difference, nature(expected, found),
         "result #{index}#{in_run(run)}: " <> describe(expected, found)}
      end

    case differences do
      [] -> {:same, counts(expected)}
      _some when effort == :quick -> compare(layer, program, runs, :thorough)
      [first | _others] -> first
    end
  end

  defp in_run(1), do: ""
  defp in_run(run), do: ", in run #{run - 1} with the arguments on the device"

  defp counts(expected) do
    expected
    |> Enum.flat_map(& &1.radii)
    |> Enum.frequencies_by(&strictness/1)
    |> Map.put(:direct, Direct.take_count())
    |> Map.merge(Map.from_keys(Reach.take(), 1))
  end

  defp differs?(expected, found),
    do:
      Tensor.typespec(expected) != Tensor.typespec(found) or Tensor.misses(expected, found) != []

  defp strictness(:infinity), do: :unknown
  defp strictness(radius) when is_exact(radius), do: :exact
  defp strictness(_radius), do: :bounded

  defp nature(expected, found) do
    pairs =
      for index <- Tensor.misses(expected, found),
          do: for(x <- [expected, found], do: Enum.at(x.values, index))

    if Enum.all?(pairs, fn [x, y] -> x == y end), do: :sign_of_zero, else: :value
  end

  defp describe(expected, found) do
    misses = Tensor.misses(expected, found)
    first = List.first(misses, 0)
    window = &inspect(Enum.slice(&1, div(first, 12) * 12, 12), charlists: :as_lists)

    """
    #{length(misses)} of #{Tensor.count(expected)} elements differ, first at #{first}, where the radius is #{Enum.at(expected.radii, first)}
    expected #{Tensor.typespec(expected)} #{window.(expected.values)}
    got      #{Tensor.typespec(found)} #{window.(found.values)}\
    """
  end

  @doc "A message without the numbers that vary from one program to the next."
  def gist(message),
    do:
      message
      |> String.split("\n", parts: 2)
      |> hd()
      |> String.replace(~r/\[[^\]]*\]|\d+/, "")
      |> String.slice(0, 70)
end

defmodule EXLA.Defn.Paths do
  @moduledoc false
  # Where each tensor is in a function's arguments, so that a message can name it as its caller would.

  alias Nx.Defn.Expr
  alias Nx.Tensor, as: T

  @type step :: {:field, atom()} | {:key, term()} | {:elem | :at, non_neg_integer()}

  @typedoc "The position of an argument, from 1, and the steps into it, of which the last comes first."
  @type t :: {pos_integer(), [step()]}

  @doc "The path of each tensor, by its index among them all."
  @spec of([Nx.Container.t()]) :: %{non_neg_integer() => t()}
  def of(vars) do
    for {var, position} <- Enum.with_index(vars, 1),
        {index, steps} <- find(var, []),
        into: %{},
        do: {index, {position, steps}}
  end

  # A container does not tell its keys, so this looks at the term itself.
  defp find(%T{data: %Expr{op: :parameter, args: [index]}}, steps), do: [{index, steps}]
  defp find(%T{}, _steps), do: []

  defp find(map, steps) when is_map(map) do
    Enum.flat_map(Map.to_list(map), fn {key, value} ->
      find(value, [{if(is_atom(key), do: :field, else: :key), key} | steps])
    end)
  end

  defp find(tuple, steps) when is_tuple(tuple), do: each(Tuple.to_list(tuple), :elem, 0, steps)
  defp find(list, steps), do: each(list, :at, 0, steps)

  defp each([first | rest], kind, n, steps),
    do: find(first, [{kind, n} | steps]) ++ each(rest, kind, n + 1, steps)

  defp each(_other, _kind, _n, _steps), do: []

  @doc "The Elixir that reaches it, in which `arg1` is the first argument."
  @spec code(t()) :: String.t()
  def code({position, []}), do: "arg#{position}"

  def code({position, [step | steps]}) do
    outer = code({position, steps})

    case step do
      {:field, name} -> "#{outer}.#{Macro.inspect_atom(:remote_call, name)}"
      {:key, key} -> "#{outer}[#{inspect(key)}]"
      {:elem, n} -> "elem(#{outer}, #{n})"
      {:at, n} -> "Enum.at(#{outer}, #{n})"
    end
  end

  @doc "The name of a tensor among `paths`. A container that hides its tensors leaves only their order."
  @spec name(%{non_neg_integer() => t()}, non_neg_integer()) :: String.t()
  def name(paths, index) do
    case paths do
      %{^index => {position, []}} -> "argument #{position}"
      %{^index => path} -> code(path)
      %{} -> "tensor #{index + 1} of the arguments"
    end
  end
end

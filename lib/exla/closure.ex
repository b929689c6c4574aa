defmodule EXLA.Closure do
  @moduledoc false
  # What a function captures, as far as that matters to a cache. It needs no Nx.
  #
  # A key is hashed on each call, which a scheduler does in one go. So a large binary is represented by
  # its address. An expression, as the closures of `Nx.Defn.Graph` hold, is visited once for every
  # path to each of its nodes, which can take forever. So a closure with a large one has no key.

  alias EXLA.NIF

  @large 4096
  @most_expression_terms 10_000

  @doc "Whether it is a function that captures nothing."
  @spec bare?(term()) :: boolean()
  def bare?(term), do: is_function(term) and :erlang.fun_info(term, :env) == {:env, []}

  @doc """
  A key for the term, or `nil`. It holds only for as long as the binaries beside it are kept alive.
  """
  @spec key(term()) :: {key :: term(), [binary()]} | nil
  def key(term) do
    found = notable(term, [])
    expressions = for {:expression, fields} <- found, do: fields

    if within?(expressions, @most_expression_terms) do
      case binaries(found) do
        [] -> {term, []}
        binaries -> {by_address(term), binaries}
      end
    end
  end

  @doc """
  Whether it holds a tensor of rank 0, which Nx writes into an expression as a number.
  Those in the layers of a model are part of its definition, and do not count.
  """
  @spec scalar_tensor?(term()) :: boolean()
  def scalar_tensor?(term), do: any_scalar?([term])

  defp any_scalar?([]), do: false
  defp any_scalar?([%{shape: {}, data: %{__struct__: Nx.BinaryBackend}} | _pending]), do: true

  defp any_scalar?([term | pending]) do
    layer? = is_function(term) and :erlang.fun_info(term, :module) == {:module, Axon.Compiler}
    skip? = layer? or is_struct(term, Axon) or is_struct(term, Nx.Defn.Expr)
    any_scalar?(if skip?, do: pending, else: push(term, pending))
  end

  @spec large?(bitstring()) :: boolean()
  def large?(data), do: byte_size(data) > @large

  @doc "The data itself, or if it is large, what no other has for as long as this is alive."
  @spec identity(bitstring()) :: term()
  def identity(data) do
    if address = is_binary(data) && large?(data) && NIF.binary_address(data),
      do: {__MODULE__, address, byte_size(data)},
      else: data
  end

  defp binaries(found) do
    Enum.flat_map(found, fn
      {:expression, fields} -> binaries(notable(fields, []))
      binary -> [binary]
    end)
  end

  defp notable([head | tail], found), do: notable(tail, notable(head, found))
  defp notable(tuple, found) when is_tuple(tuple), do: elements(tuple, tuple_size(tuple), found)
  defp notable(data, found) when is_binary(data) and byte_size(data) > @large, do: [data | found]
  defp notable(%{__struct__: Nx.Defn.Expr, args: args}, found), do: [{:expression, args} | found]

  defp notable(map, found) when is_map(map), do: notable(:maps.values(map), found)
  defp notable(fun, found) when is_function(fun), do: notable(captured(fun), found)
  defp notable(_leaf, found), do: found

  defp elements(_tuple, 0, found), do: found
  defp elements(tuple, n, found), do: elements(tuple, n - 1, notable(elem(tuple, n - 1), found))

  defp within?([], _budget), do: true
  defp within?(_pending, 0), do: false
  defp within?([term | pending], budget), do: within?(push(term, pending), budget - 1)

  defp push([head | tail], pending), do: [head, tail | pending]
  defp push(tuple, pending) when is_tuple(tuple), do: [Tuple.to_list(tuple) | pending]
  defp push(map, pending) when is_map(map), do: [Map.values(map) | pending]
  defp push(fun, pending) when is_function(fun), do: [captured(fun) | pending]
  defp push(_leaf, pending), do: pending

  defp by_address([head | tail]), do: [by_address(head) | by_address(tail)]
  defp by_address(data) when is_binary(data), do: identity(data)

  defp by_address(map) when is_map(map),
    do: :maps.map(fn _key, value -> by_address(value) end, map)

  defp by_address(tuple) when is_tuple(tuple),
    do: tuple |> Tuple.to_list() |> by_address() |> List.to_tuple()

  defp by_address(fun) when is_function(fun) do
    code = for item <- [:module, :name, :arity, :new_uniq], do: :erlang.fun_info(fun, item)
    {__MODULE__, code, by_address(captured(fun))}
  end

  defp by_address(leaf), do: leaf

  defp captured(fun), do: elem(:erlang.fun_info(fun, :env), 1)
end

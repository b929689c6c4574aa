defmodule EXLA.Client.Registry do
  @moduledoc false
  # Values that are made once, by one process, and then read from `:persistent_term`.

  use GenServer

  @spec get(term()) :: term() | nil
  def get(key), do: :persistent_term.get({__MODULE__, key}, nil)

  @doc "Keeps what `make` returns, unless the key has a value by the time that it is its turn."
  @spec put_new(term(), (-> value)) :: value when value: term()
  def put_new(key, make),
    do: in_turn(fn -> get(key) || tap(make.(), &:persistent_term.put({__MODULE__, key}, &1)) end)

  @spec delete(term()) :: boolean()
  def delete(key), do: :persistent_term.erase({__MODULE__, key})

  @doc "Forgets every value, and returns them. It is for when the server has gone."
  @spec clear() :: [term()]
  def clear, do: for({{__MODULE__, key}, value} <- :persistent_term.get(), delete(key), do: value)

  @doc "Calls `fun` in the server, so that nothing is made meanwhile, and raises what it raises."
  @spec in_turn((-> result)) :: result when result: term()
  def in_turn(fun) do
    case Process.whereis(__MODULE__) do
      nil -> raise "the :exla application is not started"
      server when server == self() -> fun.()
      server -> unwrap(GenServer.call(server, fun, :infinity))
    end
  end

  defp unwrap({:ok, result}), do: result
  defp unwrap({:error, kind, reason, stacktrace}), do: :erlang.raise(kind, reason, stacktrace)

  @spec start_link(term()) :: GenServer.on_start()
  def start_link(_options), do: GenServer.start_link(__MODULE__, nil, name: __MODULE__)

  @impl true
  @spec init(nil) :: {:ok, nil}
  def init(nil), do: {:ok, nil}

  @impl true
  @spec handle_call((-> term()), GenServer.from(), nil) :: {:reply, term(), nil, :hibernate}
  def handle_call(fun, _from, nil) do
    {:reply, {:ok, fun.()}, nil, :hibernate}
  catch
    kind, reason -> {:reply, {:error, kind, reason, __STACKTRACE__}, nil, :hibernate}
  end
end

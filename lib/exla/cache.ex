defmodule EXLA.Cache do
  @moduledoc false
  # Compiled programs, in memory. A hit is one ETS read; the server is involved only in a miss.
  #
  # The caller that misses first computes the value, and the others wait for it. If that
  # caller raises or dies, they try again, and one of them takes its place.

  use GenServer

  alias EXLA.Telemetry

  @default_size 2048

  # An entry has two atomics: when it was last used, and this one.
  @evicted 2

  @spec fetch(term(), (-> value)) :: {:hit | :miss, value} when value: term()
  def fetch(key, compute) do
    case lookup(key) do
      {value, last_use} ->
        hit(value, last_use)

      nil ->
        if call({:claim, key}) == :retry, do: fetch(key, compute), else: fill(key, compute)
    end
  end

  @doc """
  As `fetch/2`, but the process keeps the entry until it asks for another. That spares a
  loop the hashing and the copy. It is not for a key that holds anything large.
  """
  @spec refetch(term(), (-> value)) :: {:hit | :miss, value} when value: term()
  def refetch(key, compute) do
    with {^key, value, last_use} <- Process.get(__MODULE__),
         0 <- :atomics.get(last_use, @evicted) do
      hit(value, last_use)
    else
      _other ->
        case lookup(key) do
          {value, last_use} ->
            Process.put(__MODULE__, {key, value, last_use})
            hit(value, last_use)

          nil ->
            Process.delete(__MODULE__)
            fetch(key, compute)
        end
    end
  end

  # Not `:ets.lookup/2`, which would copy the key too.
  defp lookup(key) do
    :ets.lookup_element(__MODULE__, key, 2)
  rescue
    ArgumentError -> nil
  end

  defp hit(value, last_use) do
    touch(last_use)
    Telemetry.count(:memory, :hits)
    {:hit, value}
  end

  @doc "Keeps `value`, and returns the one that it replaces, or `nil`."
  @spec swap(term(), value) :: value | nil when value: term()
  def swap(key, value) do
    earlier = with {earlier, _last_use} <- lookup(key), do: earlier
    :ets.insert(__MODULE__, {key, {value, touch(:atomics.new(2, []))}})
    earlier
  end

  @spec member?(term()) :: boolean()
  def member?(key), do: :ets.member(__MODULE__, key)

  @spec size() :: non_neg_integer()
  def size, do: :ets.info(__MODULE__, :size)

  defp fill(key, compute) do
    Telemetry.count(:memory, :misses)
    value = compute.()
    :ets.insert(__MODULE__, {key, {value, touch(:atomics.new(2, []))}})
    {:miss, value}
  after
    call({:release, key})
  end

  defp touch(last_use) do
    :atomics.put(last_use, 1, :erlang.unique_integer([:monotonic]))
    last_use
  end

  defp call(request), do: GenServer.call(__MODULE__, request, :infinity)

  @spec start_link(term()) :: GenServer.on_start()
  def start_link(_options), do: GenServer.start_link(__MODULE__, nil, name: __MODULE__)

  @typep claims :: %{term() => %{owner: pid(), monitor: reference(), waiting: [GenServer.from()]}}

  @impl true
  @spec init(nil) :: {:ok, claims()}
  def init(nil) do
    :ets.new(__MODULE__, [:public, :named_table, read_concurrency: true])
    {:ok, %{}}
  end

  # Hibernating drops the server's copies of keys, which may hold buffers.
  @impl true
  @spec handle_call(term(), GenServer.from(), claims()) :: tuple()
  def handle_call({:claim, key}, {caller, _tag} = from, claims) do
    cond do
      member?(key) ->
        {:reply, :retry, claims}

      not is_map_key(claims, key) ->
        claim = %{owner: caller, monitor: Process.monitor(caller), waiting: []}
        {:reply, :compute, Map.put(claims, key, claim)}

      claims[key].owner == caller ->
        {:reply, :compute, claims}

      true ->
        {:noreply, update_in(claims[key].waiting, &[from | &1])}
    end
  end

  def handle_call({:release, key}, _from, claims) do
    evict()
    {:reply, :ok, release(claims, key), :hibernate}
  end

  @impl true
  @spec handle_info(term(), claims()) :: {:noreply, claims()}
  def handle_info({:DOWN, monitor, :process, _pid, _reason}, claims) do
    keys = for {key, %{monitor: ^monitor}} <- claims, do: key
    {:noreply, Enum.reduce(keys, claims, &release(&2, &1))}
  end

  def handle_info(_other, claims), do: {:noreply, claims}

  defp release(claims, key) do
    {claim, claims} = Map.pop(claims, key)

    if claim do
      Process.demonitor(claim.monitor, [:flush])
      Enum.each(claim.waiting, &GenServer.reply(&1, :retry))
    end

    claims
  end

  # A sixteenth goes at a time, so that the table is not scanned on every miss.
  defp evict do
    limit = limit()

    if size() > limit do
      __MODULE__
      |> :ets.select([{{:_, {:_, :"$1"}}, [], [:"$1"]}])
      |> Enum.sort_by(&:atomics.get(&1, 1))
      |> Enum.take(size() - limit + div(limit, 16))
      |> tap(&Enum.each(&1, fn last_use -> :atomics.put(last_use, @evicted, 1) end))
      |> Enum.map(&{{:_, {:_, &1}}, [], [true]})
      |> then(&:ets.select_delete(__MODULE__, &1))
    end
  end

  defp limit do
    case Application.get_env(:exla, :cache_size, @default_size) do
      size when is_integer(size) and size >= 0 -> size
      _invalid -> @default_size
    end
  end
end

defmodule EXLA.Cache do
  @moduledoc false
  # Compiled programs, in memory. A hit is one ETS read; the server is involved only in a miss.
  #
  # The caller that misses first computes the value, and the others wait for it. If that
  # caller raises or dies, they try again, and one of them takes its place.

  use GenServer

  alias EXLA.Client.Machine
  alias EXLA.{Settings, Telemetry}

  @default_bytes 512 * 1024 * 1024

  # The atomics of an entry.
  @last_use 1
  @evicted 2
  @bytes 3

  @typedoc "Gives the bytes that a value holds outside its term, as in an executable or a buffer."
  @type weigh(value) :: (value -> non_neg_integer())

  @doc "A value that is larger than the whole cache is not kept."
  @spec fetch(term(), (-> value), weigh(value)) :: {:hit | :miss, value} when value: term()
  def fetch(key, compute, weigh \\ &weightless/1) do
    case lookup(key) do
      {value, facts} ->
        hit(value, facts)

      nil ->
        limits = limits()

        if call({:claim, key}) == :retry,
          do: fetch(key, compute, weigh),
          else: fill(key, compute, weigh, limits)
    end
  end

  @doc """
  As `fetch/3`, but the process keeps the entry until it asks for another. That spares a
  loop the hashing and the copy. It is not for a key that holds anything large.
  """
  @spec refetch(term(), (-> value), weigh(value)) :: {:hit | :miss, value} when value: term()
  def refetch(key, compute, weigh) do
    with {^key, value, facts} <- Process.get(__MODULE__),
         0 <- :atomics.get(facts, @evicted) do
      hit(value, facts)
    else
      _other ->
        case lookup(key) do
          {value, facts} ->
            Process.put(__MODULE__, {key, value, facts})
            hit(value, facts)

          nil ->
            Process.delete(__MODULE__)
            fetch(key, compute, weigh)
        end
    end
  end

  # Not `:ets.lookup/2`, which would copy the key too.
  defp lookup(key) do
    :ets.lookup_element(__MODULE__, key, 2)
  rescue
    ArgumentError -> nil
  end

  defp hit(value, facts) do
    touch(facts)
    Telemetry.count(:memory, :hits)
    {:hit, value}
  end

  @doc "Keeps `value`, and returns the one that it replaces, or `nil`."
  @spec swap(term(), value) :: value | nil when value: term()
  def swap(key, value) do
    earlier = with {earlier, _facts} <- lookup(key), do: earlier
    keep(key, value, 0, limits())
    earlier
  end

  @doc "Forgets the buffers of a client, which are those under a key `{:buffer, client, _}`."
  @spec drop_buffers(reference()) :: true
  def drop_buffers(client), do: :ets.match_delete(__MODULE__, {{:buffer, client, :_}, :_})

  @spec member?(term()) :: boolean()
  def member?(key), do: :ets.member(__MODULE__, key)

  @spec size() :: non_neg_integer()
  def size, do: :ets.info(__MODULE__, :size)

  defp weightless(_value), do: 0

  defp fill(key, compute, weigh, limits) do
    Telemetry.count(:memory, :misses)
    value = compute.()
    keep(key, value, weigh.(value), limits)
    {:miss, value}
  after
    call({:release, key})
  end

  defp keep(key, value, outside, {_count, most_bytes} = limits) do
    # The first has the binaries, and the second is what ETS takes for the rest.
    bytes =
      :erlang.external_size({key, value}) + 8 * :erts_debug.flat_size({key, value}) + outside

    if bytes <= most_bytes do
      facts = :atomics.new(3, [])
      :atomics.put(facts, @bytes, bytes)
      :ets.insert(__MODULE__, {key, {value, touch(facts)}})
      call({:added, bytes, limits})
    end
  end

  defp limits do
    bytes = Settings.get!(:cache_bytes) || :persistent_term.get(__MODULE__, @default_bytes)
    {Settings.get!(:cache_size), bytes}
  end

  defp touch(facts) do
    :atomics.put(facts, @last_use, :erlang.unique_integer([:monotonic]))
    facts
  end

  defp call(request), do: GenServer.call(__MODULE__, request, :infinity)

  @spec start_link(term()) :: GenServer.on_start()
  def start_link(_options), do: GenServer.start_link(__MODULE__, nil, name: __MODULE__)

  @typep claim :: %{owner: pid(), monitor: reference(), waiting: [GenServer.from()]}
  # `:bytes` may be too high, since entries are also replaced and dropped.
  @typep state :: %{claims: %{term() => claim()}, bytes: non_neg_integer()}

  @impl true
  @spec init(nil) :: {:ok, state()}
  def init(nil) do
    :ets.new(__MODULE__, [:public, :named_table, read_concurrency: true])

    # The doctor needs the application also where the NIF does not load.
    if Code.ensure_loaded?(EXLA.NIF),
      do: :persistent_term.put(__MODULE__, min(@default_bytes, div(Machine.memory(), 8)))

    {:ok, %{claims: %{}, bytes: 0}}
  end

  # Hibernating drops the server's copies of keys, which may hold buffers.
  @impl true
  @spec handle_call(term(), GenServer.from(), state()) :: tuple()
  def handle_call({:claim, key}, {caller, _tag} = from, %{claims: claims} = state) do
    cond do
      member?(key) ->
        {:reply, :retry, state}

      not is_map_key(claims, key) ->
        claim = %{owner: caller, monitor: Process.monitor(caller), waiting: []}
        {:reply, :compute, put_in(state.claims[key], claim)}

      claims[key].owner == caller ->
        {:reply, :compute, state}

      true ->
        {:noreply, update_in(state.claims[key].waiting, &[from | &1])}
    end
  end

  def handle_call({:release, key}, _from, state),
    do: {:reply, :ok, release(state, key), :hibernate}

  def handle_call({:added, bytes, limits}, _from, state),
    do: {:reply, :ok, %{state | bytes: evict(state.bytes + bytes, limits)}}

  @impl true
  @spec handle_info(term(), state()) :: {:noreply, state()}
  def handle_info({:DOWN, monitor, :process, _pid, _reason}, state) do
    keys = for {key, %{monitor: ^monitor}} <- state.claims, do: key
    {:noreply, Enum.reduce(keys, state, &release(&2, &1))}
  end

  def handle_info(_other, state), do: {:noreply, state}

  defp release(state, key) do
    {claim, state} = pop_in(state.claims[key])

    if claim do
      Process.demonitor(claim.monitor, [:flush])
      Enum.each(claim.waiting, &GenServer.reply(&1, :retry))
    end

    state
  end

  # A sixteenth goes at a time, so that the table is not scanned on every miss. Returns the bytes left.
  defp evict(bytes, {most, most_bytes}) do
    if size() > most or bytes > most_bytes do
      latest_first =
        __MODULE__
        |> :ets.select([{{:_, {:_, :"$1"}}, [], [:"$1"]}])
        |> Enum.sort_by(&:atomics.get(&1, @last_use), :desc)

      sums = latest_first |> Enum.map(&:atomics.get(&1, @bytes)) |> Enum.scan(&+/2)
      room = max(most_bytes - div(most_bytes, 16), List.first(sums, 0))
      kept = sums |> Enum.take(most - div(most, 16)) |> Enum.take_while(&(&1 <= room))
      evicted = Enum.drop(latest_first, length(kept))
      Enum.each(evicted, &:atomics.put(&1, @evicted, 1))
      :ets.select_delete(__MODULE__, for(facts <- evicted, do: {{:_, {:_, facts}}, [], [true]}))
      List.last(kept, 0)
    else
      bytes
    end
  end
end

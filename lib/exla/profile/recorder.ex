defmodule EXLA.Profile.Recorder do
  @moduledoc false
  # Keeps a recording for each call of `EXLA.profile/1` that is under way. Every process tells it what
  # it runs meanwhile, since a serving computes in processes of its own.

  use GenServer

  alias EXLA.Profile
  alias EXLA.Profile.Recording

  @compile {:no_warn_undefined, :telemetry}

  @events [[:exla, :compilation], [:exla, :transfer]]

  @typedoc "The recordings, by the monitors of those who wait for them."
  @type state :: %{reference() => Recording.t()}

  @doc "Whether anyone wants to be told. Every run asks."
  @spec on?() :: boolean()
  def on?, do: :persistent_term.get(__MODULE__, false)

  @spec record((-> term())) :: Profile.t()
  def record(fun) do
    ref = call(:start)

    try do
      {%{time: time}, result} = Recording.measure(:running, fun)
      recording = call({:stop, ref})
      elapsed = max(round(time) - Recording.time(recording, :preparing), 0)
      Recording.finish(recording, result: result, elapsed: elapsed)
    after
      call({:stop, ref})
    end
  end

  @spec note(Recording.entry()) :: :ok
  def note(entry), do: call({:note, entry})

  defp call(request), do: GenServer.call(__MODULE__, request, :infinity)

  @doc false
  @spec handle_event([atom()], map(), map(), nil) :: :ok
  def handle_event([:exla, :compilation], %{eval_time: tracing, compile_time: compiling}, _, nil) do
    start = Recording.now() - compiling
    note(%{name: :tracing, start: start - tracing, time: tracing, process: self()})
    note(%{name: :compiling, start: start, time: compiling, process: self()})
  end

  def handle_event([:exla, :transfer], %{duration: duration}, _metadata, nil) do
    time = System.convert_time_unit(duration, :native, :nanosecond) / 1000
    note(%{name: :transfers, start: Recording.now() - time, time: time, process: self()})
  end

  @spec start_link(term()) :: GenServer.on_start()
  def start_link(_options), do: GenServer.start_link(__MODULE__, nil, name: __MODULE__)

  @impl true
  @spec init(nil) :: {:ok, state()}
  def init(nil), do: {:ok, switch(%{})}

  @impl true
  @spec handle_call(term(), GenServer.from(), state()) :: tuple()
  def handle_call(:start, {caller, _tag}, state) do
    ref = Process.monitor(caller)
    {:reply, ref, switch(Map.put(state, ref, Recording.new()))}
  end

  def handle_call({:note, entry}, _from, state),
    do: {:reply, :ok, Map.new(state, fn {ref, own} -> {ref, Recording.add(own, entry)} end)}

  def handle_call({:stop, ref}, _from, state) do
    Process.demonitor(ref, [:flush])
    {recording, state} = Map.pop(state, ref)
    {:reply, recording, switch(state), :hibernate}
  end

  @impl true
  @spec handle_info(term(), state()) :: tuple()
  def handle_info({:DOWN, ref, :process, _pid, _reason}, state),
    do: {:noreply, switch(Map.delete(state, ref)), :hibernate}

  def handle_info(_other, state), do: {:noreply, state}

  # To change a persistent term that is an atom costs no collection.
  defp switch(state) do
    case {on?(), state != %{}} do
      {false, true} ->
        :telemetry.attach_many(__MODULE__, @events, &__MODULE__.handle_event/4, nil)

      {true, false} ->
        :telemetry.detach(__MODULE__)

      _unchanged ->
        :ok
    end

    :persistent_term.put(__MODULE__, state != %{})
    state
  end
end

defmodule EXLA.Profile.Recording do
  @moduledoc false
  # What has been measured for a profile so far. Its size is bounded, however long that goes on.

  alias EXLA.Profile

  @most_events 100_000

  @enforce_keys [:origin]
  defstruct @enforce_keys ++
              [times: %{}, totals: %{}, peak_memory: 0, steps: {0, []}, events: {0, []}]

  @typedoc "An operation of Nx with its `:kernel` and its `:layer`."
  @type label :: map()

  @typedoc """
  One step. Its `:start` is `now/0`, and that of each of its `:events` counts from there. `:totals` has how
  often each operation ran, and its time in all. Both name it by its key in `:labels`, which is less to send.
  """
  @type entry :: %{
          :name => :tracing | :compiling | :transfers | :running | :preparing,
          :start => number(),
          :time => number(),
          :process => pid(),
          optional(:labels) => %{integer() => label()},
          optional(:totals) => [{integer(), pos_integer(), float()}],
          optional(:events) => [{integer(), start :: float(), time :: float()}],
          optional(:peak_memory) => non_neg_integer()
        }

  @type t :: %__MODULE__{
          origin: float(),
          times: %{atom() => number()},
          totals: %{label() => {pos_integer(), float()}},
          peak_memory: non_neg_integer(),
          steps: {non_neg_integer(), [Profile.step()]},
          events: {non_neg_integer(), [entry()]}
        }

  @spec new() :: t()
  def new, do: %__MODULE__{origin: now()}

  @doc "Microseconds, from the start of the VM so that a float holds their fractions."
  @spec now() :: float()
  def now do
    native = System.monotonic_time() - :erlang.system_info(:start_time)
    System.convert_time_unit(native, :native, :nanosecond) / 1000
  end

  @doc "Calls `fun` as a step of this name."
  @spec measure(atom(), (-> result)) :: {entry(), result} when result: term()
  def measure(name, fun) do
    start = now()
    result = fun.()
    {%{name: name, start: start, time: now() - start, process: self()}, result}
  end

  @doc "A run that is all one operation."
  @spec whole(entry(), label()) :: entry()
  def whole(%{time: time} = run, label),
    do: Map.merge(run, %{labels: %{1 => label}, totals: [{1, 1, time}], events: [{1, 0.0, time}]})

  @spec add(t(), entry()) :: t()
  def add(recording, %{name: name, time: time, process: process} = entry) do
    start = max(entry.start - recording.origin, 0)

    totals =
      for {key, count, time} <- entry[:totals] || [], reduce: recording.totals do
        totals ->
          Map.update(totals, entry.labels[key], {count, time}, fn {n, t} ->
            {n + count, t + time}
          end)
      end

    %{
      recording
      | times: Map.update(recording.times, name, time, &(&1 + time)),
        totals: totals,
        peak_memory: max(recording.peak_memory, entry[:peak_memory] || 0),
        steps:
          keep(recording.steps, [%{name: name, start: start, time: time, process: process}], & &1),
        events:
          keep(
            recording.events,
            entry[:events] || [],
            &[%{entry | start: start, totals: [], events: &1}]
          )
    }
  end

  defp keep({count, kept}, more, wrap) do
    case Enum.take(more, @most_events - count) do
      [] -> {count, kept}
      more -> {count + length(more), wrap.(more) ++ kept}
    end
  end

  @doc "The microseconds of the steps of this name."
  @spec time(t(), atom()) :: non_neg_integer()
  def time(recording, name), do: round(Map.get(recording.times, name, 0))

  @doc "The profile, with these further fields."
  @spec finish(t(), keyword()) :: Profile.t()
  def finish(recording, fields) do
    times =
      for step <- ~w(tracing compiling transfers running)a, do: {step, time(recording, step)}

    events =
      for run <- Enum.reverse(elem(recording.events, 1)),
          {key, start, time} <- run.events,
          do:
            Map.merge(run.labels[key], %{
              start: run.start + start,
              time: time,
              process: run.process
            })

    in_turn = [steps: Enum.reverse(elem(recording.steps, 1)), events: events]

    totals =
      for {label, {count, time}} <- recording.totals,
          do: Map.merge(label, %{count: count, time: time})

    Profile.new(
      Keyword.merge([peak_memory: recording.peak_memory] ++ times ++ in_turn, fields),
      totals
    )
  end
end

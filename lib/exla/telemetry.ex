defmodule EXLA.Telemetry do
  @moduledoc """
  Where the time goes.

  These events are emitted if the `:telemetry` package is there, as it is with Nx.
  Each has a `:duration` in native units, and the `:client`'s name.

  | Event | More measurements | More metadata |
  |---|---|---|
  | `[:exla, :compile]`, also for a program from the disk cache | | `:disk_cache`, which is `:hit`, `:miss` or `:off` |
  | `[:exla, :run]`, from the start of a run until its results are taken | | `:device_id`, `:executable` |
  | `[:exla, :transfer]` | `:bytes` | `:device_id`, and `:direction`, which is `:to_device`, `:to_host` or `:copy` |

  A binary that is the argument of a run is moved as part of the run. Failures emit nothing,
  and neither do [direct operations](eager.md).
  With Nx there is also `[:exla, :compilation]`: see `EXLA`.
  """

  @compile {:no_warn_undefined, :telemetry}

  @counters [memory: :hits, memory: :misses, disk: :hits, disk: :misses]

  @typedoc false
  @type timer :: {event :: [atom()], start :: integer()} | nil
  @type counts :: %{hits: non_neg_integer(), misses: non_neg_integer()}

  @doc """
  How often the caches have had what they were asked for, since the application started.

      iex> %{memory: %{hits: _, misses: _}, disk: %{hits: _, misses: _}} = EXLA.Telemetry.cache_statistics()
  """
  @spec cache_statistics() :: %{memory: counts(), disk: counts()}
  def cache_statistics do
    for {{cache, outcome}, index} <- Enum.with_index(@counters, 1),
        reduce: %{memory: %{}, disk: %{}} do
      counts -> put_in(counts[cache][outcome], :counters.get(counters(), index))
    end
  end

  @doc false
  @spec reset() :: :ok
  def reset,
    do: :persistent_term.put(__MODULE__, :counters.new(length(@counters), [:write_concurrency]))

  @doc false
  @spec count(:memory | :disk, :hits | :misses) :: :ok
  for {{cache, outcome}, index} <- Enum.with_index(@counters, 1) do
    def count(unquote(cache), unquote(outcome)), do: :counters.add(counters(), unquote(index), 1)
  end

  defp counters,
    do: :persistent_term.get(__MODULE__, nil) || raise("the :exla application is not started")

  # If the module is absent, or not yet loaded, nobody has attached a handler.
  @doc false
  @spec start([atom()]) :: timer()
  def start(event),
    do: if(function_exported?(:telemetry, :execute, 3), do: {event, System.monotonic_time()})

  @doc false
  @spec stop({[atom()], integer()}, map(), map()) :: :ok
  def stop({event, start}, measurements, metadata) when is_integer(start),
    do:
      :telemetry.execute(
        event,
        Map.put(measurements, :duration, System.monotonic_time() - start),
        metadata
      )
end

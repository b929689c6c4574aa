defmodule EXLA.Profile do
  @moduledoc """
  Where the time went. `EXLA.profile/1` and `EXLA.profile/3` return it, and it inspects as tables,
  whose length `inspect/2` takes as its `:limit`. See [Debugging](debugging.md#profiling).

  Times are in microseconds, and lists have the costliest first.

    * `:operations` adds up those of one name and the same shapes
    * `:layers` adds up those of one layer of a model
    * `:steps` and `:events` have each step and each operation in its turn, up to 100,000 of either
    * `:peak_memory` is the bytes of a run's arguments, results and temporaries, at the most
    * `:elapsed` is the whole time of `EXLA.profile/1`, less that of preparing programs for it
  """

  alias EXLA.Profile.{Table, Trace}
  alias EXLA.Typespec

  @steps [:tracing, :compiling, :transfers, :running]

  @enforce_keys @steps ++ ~w(result peak_memory operations layers steps events)a
  defstruct @enforce_keys ++ [:elapsed]

  @typedoc "An operation of Nx. `:kernel` names the one of EXLA's that computed it, if any did."
  @type operation :: %{
          :name => atom(),
          :operands => [Typespec.t()],
          :results => [Typespec.t()],
          :kernel => String.t() | nil,
          :time => float(),
          optional(:count) => pos_integer(),
          optional(:layer) => String.t() | nil,
          optional(:start) => float(),
          optional(:process) => pid()
        }
  @typedoc "`:operation` is the name of the costliest in it. What is in no layer has the `:name` `nil`."
  @type layer :: %{name: String.t() | nil, time: float(), count: pos_integer(), operation: atom()}
  @type step :: %{name: atom(), start: number(), time: number(), process: pid()}
  @type t :: %__MODULE__{
          result: term(),
          tracing: non_neg_integer(),
          compiling: non_neg_integer(),
          transfers: non_neg_integer(),
          running: non_neg_integer(),
          elapsed: non_neg_integer() | nil,
          peak_memory: non_neg_integer(),
          operations: [operation()],
          layers: [layer()],
          steps: [step()],
          events: [operation()]
        }

  @doc false
  @spec new(keyword(), [operation()]) :: t()
  def new(fields, totals) do
    operations = add_up(totals, &Map.take(&1, [:name, :operands, :results, :kernel]))

    layers =
      for {name, own} <- Enum.group_by(totals, & &1.layer) do
        [%{name: costliest} | _] = add_up(own, &Map.take(&1, [:name]))
        sum(%{name: name, operation: costliest}, own)
      end

    struct!(__MODULE__, [operations: operations, layers: by_time(layers)] ++ fields)
  end

  defp add_up(totals, key),
    do: by_time(for {row, own} <- Enum.group_by(totals, key), do: sum(row, own))

  defp sum(row, parts) do
    total = fn field -> Enum.sum(Enum.map(parts, &Map.fetch!(&1, field))) end
    Map.merge(row, %{count: total.(:count), time: total.(:time)})
  end

  defp by_time(rows), do: Enum.sort_by(rows, & &1.time, :desc)

  @doc ~S"""
  Writes the steps and the operations to a file that Perfetto opens, in Chrome's trace format.

      iex> path = Path.join(System.tmp_dir!(), "profile-#{System.pid()}.json")
      iex> EXLA.Profile.write_trace(EXLA.profile(&Nx.exp/1, [Nx.iota({1000})]), path)
      iex> {File.read!(path) =~ ~s("name":"compiling"), File.rm(path)}
      {true, :ok}
  """
  @spec write_trace(t(), Path.t()) :: :ok
  def write_trace(%__MODULE__{} = profile, path),
    do: File.write!(path, Trace.json(profile.steps, profile.events))

  defimpl Inspect do
    @spec inspect(EXLA.Profile.t(), Inspect.Opts.t()) :: String.t()
    def inspect(profile, opts) do
      limit = if opts.limit != %Inspect.Opts{}.limit, do: opts.limit
      "#EXLA.Profile<\n#{String.replace(Table.text(profile, limit), ~r/^(?=.)/m, "  ")}\n>"
    end
  end
end

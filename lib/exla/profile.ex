defmodule EXLA.Profile do
  @moduledoc """
  Where the time of one call went. `EXLA.profile/3` returns it, and it inspects as a table.

  Times are in microseconds. `:operations` has the costliest first, with those of one name and the
  same shapes added up. `:events` has each in its turn, up to 100,000 of them. `:peak_memory` is the
  bytes of the run's arguments, results and temporaries. See [Debugging](debugging.md#profiling).
  """

  alias EXLA.Typespec

  @enforce_keys ~w(result tracing compiling transfers running peak_memory operations events)a
  defstruct @enforce_keys

  @typedoc "An operation of Nx. `:kernel` names the one of EXLA's that computed it, if any did."
  @type operation :: %{
          :name => atom(),
          :operands => [Typespec.t()],
          :results => [Typespec.t()],
          :kernel => String.t() | nil,
          :time => float(),
          optional(:count) => pos_integer(),
          optional(:start) => float()
        }
  @type t :: %__MODULE__{
          result: term(),
          tracing: non_neg_integer(),
          compiling: non_neg_integer(),
          transfers: non_neg_integer(),
          running: non_neg_integer(),
          peak_memory: non_neg_integer(),
          operations: [operation()],
          events: [operation()]
        }

  @shown 12

  @doc ~S"""
  Writes the steps and the operations to a file that Perfetto opens, in Chrome's trace format.

      iex> path = Path.join(System.tmp_dir!(), "profile-#{System.pid()}.json")
      iex> EXLA.Profile.write_trace(EXLA.profile(&Nx.exp/1, [Nx.iota({1000})]), path)
      iex> {File.read!(path) =~ ~s("name":"compiling"), File.rm(path)}
      {true, :ok}
  """
  @spec write_trace(t(), Path.t()) :: :ok
  def write_trace(%__MODULE__{} = profile, path) do
    {steps, run_start} =
      Enum.map_reduce([:tracing, :compiling, :transfers], 0, fn step, start ->
        {event(step, start, Map.fetch!(profile, step), ""), start + Map.fetch!(profile, step)}
      end)

    operations =
      for op <- profile.events, do: event(op.name, run_start + op.start, op.time, shapes(op))

    run = event(:running, run_start, max(profile.running, ceil(total(profile)) + 1), "")

    File.write!(path, [
      ~s({"traceEvents":[\n),
      Enum.intersperse(steps ++ [run | operations], ",\n"),
      "\n]}\n"
    ])
  end

  defp event(name, start, time, shapes) do
    ~s({"name":"#{name}","ph":"X","pid":1,"tid":1,"ts":#{decimal(start, 3)},) <>
      ~s("dur":#{decimal(time, 3)},"args":{"shapes":"#{shapes}"}})
  end

  @doc false
  @spec table(t()) :: String.t()
  def table(%__MODULE__{} = profile) do
    steps =
      for step <- [:tracing, :compiling, :transfers, :running],
          do: ["#{step}", duration(Map.fetch!(profile, step))]

    memory = ["peak memory", "#{decimal(profile.peak_memory / 1024 ** 2, 2)} MiB"]
    Enum.join([columns(steps ++ [memory], 2) | operations(profile)], "\n\n")
  end

  defp operations(%{operations: []}), do: []

  defp operations(profile) do
    {shown, others} = Enum.split(profile.operations, @shown)
    total = total(profile)
    row = &[&1, duration(&2), "#{decimal(100 * &2 / max(total, 0.001), 1)}%" | &3]
    rows = for op <- shown, do: row.(name(op), op.time, ["#{op.count}", shapes(op)])

    rest =
      for [_ | _] <- [others],
          do: row.("#{length(others)} others", total(%{operations: others}), [])

    [
      columns([~w(operation time share calls shapes) | rows ++ rest], 4),
      "The operations add up to #{duration(total)}, " <>
        "which is #{decimal(total / max(profile.running, 1), 2)} times an ordinary run."
    ]
  end

  defp total(%{operations: operations}), do: Enum.sum(Enum.map(operations, & &1.time))

  defp name(%{name: name, kernel: nil}), do: "#{name}"
  defp name(%{name: name, kernel: kernel}), do: "#{name} (#{kernel})"

  defp shapes(%{operands: operands, results: results}) do
    {shown, more} = Enum.split(operands, 3)
    operands = Enum.join(if(more == [], do: shown, else: shown ++ ["..."]), ", ")
    Enum.join(Enum.reject([operands, Enum.join(results, ", ")], &(&1 == "")), " -> ")
  end

  # The first column is aligned on the left, and the others up to `aligned` on the right.
  defp columns(rows, aligned) do
    width = fn index -> Enum.max(for row <- rows, do: String.length(Enum.at(row, index, ""))) end

    Enum.map_join(rows, "\n", fn row ->
      row
      |> Enum.with_index(fn
        cell, 0 -> String.pad_trailing(cell, width.(0))
        cell, index when index < aligned -> String.pad_leading(cell, width.(index))
        cell, _index -> cell
      end)
      |> Enum.join("  ")
    end)
  end

  defp duration(microseconds) when microseconds < 1000, do: "#{decimal(microseconds, 1)} µs"
  defp duration(microseconds), do: "#{decimal(microseconds / 1000, 1)} ms"

  defp decimal(number, decimals), do: :erlang.float_to_binary(number / 1, decimals: decimals)

  defimpl Inspect do
    @spec inspect(EXLA.Profile.t(), Inspect.Opts.t()) :: String.t()
    def inspect(profile, _opts),
      do: "#EXLA.Profile<\n#{String.replace(EXLA.Profile.table(profile), ~r/^(?=.)/m, "  ")}\n>"
  end
end

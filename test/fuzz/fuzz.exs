defmodule EXLA.Fuzz do
  @moduledoc "A differential fuzzer of whole programs. See docs/fuzzing.md."

  alias EXLA.Fuzz.{Check, Child, Draw, Printer, Program, Shrink}

  @defaults [
    jobs: 1,
    themes: [],
    thorough: 20,
    shrink: true,
    config: [],
    timeout: 60_000,
    report: &Function.identity/1
  ]

  @doc """
  Checks the program of each seed, and returns a tally and the findings.

  ## Options

    * `:jobs` - how many child VMs run side by side
    * `:themes` - draws only chains of these themes of `EXLA.Fuzz.Draw`
    * `:thorough` - the programs whose seeds are multiples of this are checked thoroughly in any case
    * `:shrink` - whether findings are shrunk
    * `:config` - the children's configuration of `:exla`, beside this VM's
    * `:timeout` - the milliseconds after which a program hangs
    * `:report` - is called with the summary so far after each program
  """
  def run(layer, seeds, opts \\ []) do
    opts = Map.new(Keyword.validate!(opts, @defaults))
    {collector, next} = {self(), :atomics.new(1, [])}
    take = fn -> Enum.at(seeds, :atomics.add_get(next, 1, 1) - 1) end

    child = %Child{
      config: [cache_size: 6000, direct: false] ++ opts.config,
      timeout: opts.timeout
    }

    workers =
      for _ <- 1..opts.jobs, do: Task.async(fn -> work(layer, take, child, collector, opts) end)

    summary =
      Enum.reduce(seeds, %{tally: %{}, findings: []}, fn _seed, summary ->
        receive do
          {__MODULE__, outcome} -> summary |> record(outcome) |> tap(opts.report)
        end
      end)

    Task.await_many(workers, :infinity)
    summary
  end

  defp work(layer, take, child, collector, opts, groups \\ []) do
    if seed = take.() do
      {outcome, child} = examine(layer, seed, child, opts, groups)
      send(collector, {__MODULE__, outcome})
      groups = if is_map(outcome), do: [outcome.group | groups], else: groups
      work(layer, take, child, collector, opts, groups)
    else
      Child.stop(child)
    end
  end

  defp examine(layer, seed, child, opts, groups) do
    program = Draw.for_host(layer, seed, opts.themes)
    effort = if rem(seed, opts.thorough) == 0, do: :thorough, else: :quick
    check = Child.call(child, {Check, :run}, [layer, program, effort])

    with {{:finding, _kind, _cause, _text} = finding, child} <- check do
      {program, {:finding, kind, _cause, text} = finding, child} =
        if opts.shrink and group(finding, program) not in groups,
          do: Shrink.run(layer, program, finding, child),
          else: {program, finding, child}

      {%{seed: seed, kind: kind, group: group(finding, program), text: text, program: program},
       child}
    end
  end

  # A wrong number and a silent abort say nothing of their cause, so the operations have to.
  defp group({:finding, kind, cause, _text}, program) when kind == :difference or cause == "",
    do: {kind, cause, program |> Program.operations() |> Enum.uniq() |> Enum.sort()}

  defp group({:finding, kind, cause, _text}, _program), do: {kind, cause, []}

  # A program counts as compared, and what it has met as reached, only if
  # the reference says something of its results.
  defp record(summary, {:same, counts}) do
    if Map.take(counts, [:exact, :bounded]) == %{},
      do: count(summary, Map.put(Map.take(counts, [:unknown, :direct]), :undecided, 1)),
      else: count(summary, Map.put(counts, :same, 1))
  end

  defp record(summary, :refused), do: count(summary, %{refused: 1})

  defp record(summary, finding),
    do: count(%{summary | findings: [finding | summary.findings]}, %{findings: 1})

  defp count(summary, counts),
    do: %{summary | tally: Map.merge(summary.tally, counts, fn _key, a, b -> a + b end)}

  @doc "A finding as Elixir that reproduces it."
  def format(finding) do
    comment =
      String.replace(
        "Seed #{finding.seed}, #{title(finding.group)}\n#{finding.text}",
        ~r/^/m,
        "# "
      )

    "#{comment}\n#{Printer.source(finding.program)}\n"
  end

  def title({kind, cause, operations}),
    do: "#{kind}: #{Enum.join(Enum.reject([cause | operations], &(&1 in [nil, ""])), " ")}"
end

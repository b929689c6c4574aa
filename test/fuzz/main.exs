# The command line of bin/fuzz-programs.
Code.require_file("load.exs", __DIR__)

defmodule EXLA.Fuzz.Main do
  alias EXLA.Fuzz

  @switches [
    seed: :integer,
    count: :integer,
    jobs: :integer,
    theme: :keep,
    thorough: :integer,
    nx: :boolean,
    shrink: :boolean,
    disable: :keep,
    print: :boolean
  ]

  def main(argv) do
    {opts, []} = OptionParser.parse!(argv, strict: @switches)
    first = opts[:seed] || Enum.random(1..1_000_000_000)
    seeds = first..(first + Keyword.get(opts, :count, 1000) - 1)//1

    layer =
      if Keyword.get(opts, :nx, Code.ensure_loaded?(EXLA.Backend)), do: Fuzz.Nx, else: Fuzz.Ops

    themes = for {:theme, name} <- opts, do: theme!(name)

    if opts[:print],
      do: Enum.each(seeds, &IO.puts(Fuzz.Printer.source(Fuzz.Draw.for_host(layer, &1, themes)))),
      else: fuzz(layer, seeds, themes, opts)
  end

  defp theme!(name) do
    Enum.find(Fuzz.Draw.themes(), &("#{&1}" == name)) ||
      Mix.raise(
        "expected --theme to be one of #{Enum.join(Fuzz.Draw.themes(), ", ")}, got: #{name}"
      )
  end

  defp fuzz(layer, seeds, themes, opts) do
    IO.puts("Seeds #{seeds.first} to #{seeds.last}, through #{inspect(layer)}")
    started = System.monotonic_time(:second)
    passes = for {:disable, name} <- opts, do: String.to_atom(name)

    settings = [
      jobs: opts[:jobs] || System.schedulers_online(),
      themes: themes,
      config: if(passes == [], do: [], else: [disabled_passes: passes]),
      report: &report(&1, started)
    ]

    summary = Fuzz.run(layer, seeds, settings ++ Keyword.take(opts, [:thorough, :shrink]))

    for {group, findings} <-
          Enum.sort_by(Enum.group_by(summary.findings, & &1.group), &(-length(elem(&1, 1)))) do
      seeds = findings |> Enum.map(& &1.seed) |> Enum.sort() |> Enum.take(5) |> Enum.join(", ")
      IO.puts("#{length(findings)} x #{Fuzz.title(group)} (seeds #{seeds})")
    end

    report_reach(summary.tally)
    IO.puts(progress(summary.tally, started))
    if summary.findings != [], do: exit({:shutdown, 1})
  end

  defp report_reach(tally) do
    %{host: marks, elsewhere: elsewhere} = Fuzz.Inventory.all()
    {reached, missed} = Enum.split_with(marks, &is_map_key(tally, &1))
    rarest = reached |> Enum.sort_by(&tally[&1]) |> Enum.take(5)

    IO.puts("""
    Reached #{length(reached)} of the #{length(marks)} passes, kernels and forms of weights.
    Most rarely: #{Enum.map_join(rarest, ", ", &"#{label(&1)} in #{tally[&1]}")}
    Never: #{if missed == [], do: "none", else: Enum.map_join(missed, ", ", &label/1)}
    Not for one device of the host: #{Enum.map_join(elsewhere, ", ", &label/1)}\
    """)
  end

  defp label({:pass, name}), do: inspect(name)
  defp label({:kernel, target}), do: target
  defp label({:weights, form}), do: "#{form} weights"

  # Shows the first finding of each group at once.
  defp report(%{findings: findings, tally: tally}, started) do
    with [latest | earlier] <- findings,
         true <- Process.put(:reported, latest.seed) != latest.seed,
         false <- Enum.any?(earlier, &(&1.group == latest.group)),
         do: IO.puts("\n" <> Fuzz.format(latest))

    if rem(total(tally, ~w(same findings undecided refused)a), 250) == 0,
      do: IO.puts(progress(tally, started))
  end

  defp progress(tally, started) do
    share = &round(100 * total(tally, [&1]) / max(total(tally, ~w(exact bounded unknown)a), 1))

    "#{total(tally, [:same, :findings])} programs compared in #{System.monotonic_time(:second) - started} s, " <>
      "with #{total(tally, [:findings])} findings; #{total(tally, [:undecided])} undecided, #{total(tally, [:refused])} refused. " <>
      "Elements: #{share.(:exact)}% exact, #{share.(:bounded)}% bounded, #{share.(:unknown)}% unknown. " <>
      "#{total(tally, [:direct])} operations agreed when computed directly"
  end

  defp total(tally, keys), do: tally |> Map.take(keys) |> Map.values() |> Enum.sum()
end

EXLA.Fuzz.Main.main(System.argv())

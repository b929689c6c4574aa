defmodule EXLA.Kit do
  @moduledoc """
  The kit's `run`. Each part has its own VM, so that a crash or a hang costs only that part,
  and the report is written again after each, so that it survives the kit's own end.
  """

  @switches [
    plugin: :string,
    platform: :string,
    report: :string,
    jobs: :integer,
    timeout: :integer
  ]
  @alone ~w(checks timings models)

  # These compile a thousand programs, so several VMs share them.
  @sharded ["drawn", "test/nx/doctest_test.exs"]

  # These need the CUDA plugin to be installed, or models to be downloaded.
  @elsewhere ~w(test/nx/cuda_test.exs test/libraries/bumblebee_test.exs)

  def main(argv) do
    {opts, asked} = OptionParser.parse!(argv, strict: @switches)
    outside = &Path.expand(&1, System.fetch_env!("KIT_FROM"))

    {report, cache} =
      {outside.(opts[:report] || "report.md"),
       Path.join(System.tmp_dir!(), "exla-kit-#{System.pid()}")}

    System.put_env(%{"EXLA_TARGET" => opts[:platform] || "cuda", "KIT_CACHE" => cache})
    if opts[:plugin], do: System.put_env("EXLA_TARGET_PLUGIN", outside.(opts[:plugin]))

    parts =
      Enum.flat_map(if(asked == [], do: @alone ++ ~w(drawn nx tests), else: asked), &expand/1)

    {alone, together} = Enum.split_with(parts, &(&1 in @alone))

    run =
      &Task.async_stream(&1, fn part -> run(part, opts[:timeout] || 1200) end,
        max_concurrency: &2,
        timeout: :infinity,
        ordered: false
      )

    jobs = opts[:jobs] || min(System.schedulers_online(), 4)
    heading = heading()

    results =
      run.(alone, 1)
      |> Stream.concat(run.(together, jobs))
      |> Enum.reduce_while([], fn {:ok, {part, passed?, summary, _output} = result}, results ->
        IO.puts("#{verdict(passed?)} #{part}: #{summary}")
        File.write!(report, report(heading, results ++ [result], length(parts)))
        # Without a device, all the rest would only say so again.
        {if(part == "checks" and summary =~ "no client", do: :halt, else: :cont),
         results ++ [result]}
      end)

    File.rm_rf(cache)
    IO.puts("The report is #{report}")
    System.halt(if Enum.all?(results, &elem(&1, 1)), do: 0, else: 1)
  end

  defp expand("tests"), do: Path.wildcard("test/runtime/**/*_test.exs")

  defp expand("nx"),
    do: Enum.flat_map(Path.wildcard("test/{nx,libraries}/*_test.exs") -- @elsewhere, &expand/1)

  defp expand(part) when part in @sharded do
    count = max(div(System.schedulers_online(), 2), 1)
    for index <- 1..count, do: "#{part} #{index} #{count}"
  end

  defp expand(part), do: [part]

  defp run(part, seconds) do
    command = ["--signal=KILL", "#{seconds}", "elixir", "test/kit/part.exs" | String.split(part)]

    {time, {output, status}} =
      :timer.tc(fn -> System.cmd("timeout", command, stderr_to_stdout: true) end)

    output = String.replace_invalid(output)

    summary =
      cond do
        output =~ "There is no client" ->
          "there is no client for this platform"

        status == 0 and output =~ ~r/^0 tests/m ->
          "nothing here is for this platform"

        status > 1 ->
          "ended with status #{status}"

        true ->
          List.first(
            Regex.run(~r/^\d+ (?:doc)?tests?,.*|^\d+ of \d+ programs.*/m, output) || ["see below"]
          )
      end

    {part, status == 0, "#{summary}, in #{div(time, 1_000_000)} s", output}
  end

  defp heading do
    gpus =
      if System.find_executable("nvidia-smi"),
        do:
          elem(
            System.cmd(
              "nvidia-smi",
              ~w(--query-gpu=name,driver_version,memory.total --format=csv,noheader),
              stderr_to_stdout: true
            ),
            0
          ),
        else: "none that nvidia-smi shows\n"

    "# EXLA on #{System.get_env("EXLA_TARGET")}, #{Date.utc_today()}\n\nGPUs: #{gpus}"
  end

  defp report(heading, results, count) do
    rows =
      for {part, passed?, summary, _output} <- results,
          do: "| #{part} | #{verdict(passed?)} | #{summary} |\n"

    details =
      for {part, passed?, _summary, output} <- results,
          part in @alone or not passed?,
          do: "\n## #{part}\n\n```\n#{output}```\n"

    passed = Enum.count(results, &elem(&1, 1))

    [
      heading,
      "\n#{passed} of #{count} parts have passed.\n\n| Part | Result | |\n|---|---|---|\n",
      rows,
      details
    ]
  end

  defp verdict(passed?), do: if(passed?, do: "passed", else: "FAILED")
end

EXLA.Kit.main(System.argv())

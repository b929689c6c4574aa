Code.require_file("../table.exs", __DIR__)

defmodule Bench.Tables.Tools do
  @moduledoc "What `debug_nans` costs on whole models, each time in a VM of its own, and what a profile explains."

  import Bench.Table

  @rounds 3
  @most_compiling 2.0
  @most_memory 1.5
  @profile_error 0.15

  # The search has to name the layer whose weights tool_start.exs spoils.
  @rows [
    {"DistilBERT's training step", "distilbert", "encoder.blocks.4.ffn.output"},
    {"SmolLM2-135M's generation", "smollm", "decoder.blocks.25.ffn.output"}
  ]

  @spec names() :: [String.t()]
  def names, do: Enum.map(@rows, &elem(&1, 0))

  @spec print([String.t()]) :: :ok
  def print(names) do
    header(["Workload", "Measure", "Usually", "With the tool", "Ratio", "Target", "Met"])

    for {name, model, layer} <- @rows, name in names do
      [plain, watch, search] = measure(model)
      unless search.message =~ layer, do: raise("the search has found: #{search.message}")

      for cells <- [
            time(
              "Compiling with `debug_nans`",
              plain.compiling,
              watch.compiling,
              @most_compiling
            ),
            time("Until the first result", until(plain), until(watch), @most_compiling),
            time(
              "Until the error, if there is a NaN",
              until(plain),
              until(search),
              @most_compiling
            ),
            time("A later call", plain.later, watch.later, nil),
            memory("Peak memory", plain.peak, watch.peak),
            memory("Peak memory, if there is a NaN", plain.peak, search.peak),
            profile(plain)
          ],
          do: line([name | cells])
    end

    :ok
  end

  defp measure(model) do
    rounds =
      for _round <- 1..@rounds,
          do: for(mode <- ~w(plain watch search), do: in_new_vm("tool_start.exs", [model, mode]))

    Enum.zip_with(rounds, fn runs ->
      Map.new(hd(runs), fn {key, _} -> {key, median(Enum.map(runs, & &1[key]))} end)
    end)
  end

  defp until(run), do: run.compiling + run.first

  defp time(what, usual, found, most),
    do: [what, duration(usual / 1.0e6), duration(found / 1.0e6) | judge(found / usual, most)]

  defp memory(what, usual, found),
    do: [what, "#{usual} MiB", "#{found} MiB" | judge(found / usual, @most_memory)]

  defp profile(%{later: later, explained: ratio}) do
    ["The rows of a profile, added up", duration(later / 1.0e6), duration(ratio * later / 1.0e6)] ++
      [figure(ratio), "1 ± #{@profile_error}", verdict(abs(ratio - 1) <= @profile_error)]
  end

  defp judge(ratio, nil), do: [figure(ratio), "", ""]
  defp judge(ratio, most), do: [figure(ratio), most, verdict(ratio <= most)]
end

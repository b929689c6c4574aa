for file <- ~w(bumblebee table), do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Start do
  @moduledoc "What it takes to get a first text from SmolLM2, each time in a VM of its own."

  import Bench.Table

  @rounds 7
  @f32 "SmolLM2-135M's cold start in f32"
  @forms [
    {@f32, "f32"},
    {"SmolLM2-135M's cold start in bf16", "bf16"},
    {"SmolLM2-135M's cold start in Axon's int8", "axon_int8"}
  ]

  @spec names() :: [String.t()]
  def names, do: Enum.map(@forms, &elem(&1, 0))

  @spec print([String.t()]) :: :ok
  def print(names) do
    # The download is not a part of the start.
    EXLA.Test.Pretrained.repository(:smollm)

    header(
      ["Workload", "Loading", "Compiling", "First run", "In all", "Temporaries"] ++
        ["Peak resident", "Against f32 (quartiles)", "Target", "Met"]
    )

    forms = for {name, form} <- @forms, name == @f32 or name in names, do: form
    rounds = for _round <- 1..@rounds, do: Map.new(forms, &{&1, start(&1)})

    for {name, form} <- @forms, name in names do
      row = middle(rounds, form)
      times = Enum.map(row.steps ++ [total(row)], &seconds/1)
      sizes = Enum.map([row.temporaries, row.peak], &megabytes/1)
      line([name | times] ++ sizes ++ against_f32(rounds, form))
    end

    :ok
  end

  defp against_f32(_rounds, "f32"), do: ["", "", ""]

  defp against_f32(rounds, "bf16") do
    [ratio, target, met] = ratio(totals(rounds, "bf16"), totals(rounds, "f32"), 1.0)
    smaller? = Enum.all?(rounds, &(&1["bf16"].peak < &1["f32"].peak))
    [ratio, "#{target}, in less memory", if(smaller?, do: met, else: verdict(false))]
  end

  defp against_f32(rounds, form), do: ratio(totals(rounds, form), totals(rounds, "f32"), nil)

  defp totals(rounds, form), do: Enum.map(rounds, &total(&1[form]))
  defp total(row), do: Enum.sum(row.steps)

  defp start(form), do: in_new_vm("cold_start.exs", [form])

  defp middle(rounds, form) do
    rounds
    |> Enum.map(& &1[form])
    |> Enum.sort_by(&total/1)
    |> Enum.at(div(@rounds, 2))
  end

  defp megabytes(bytes), do: "#{round(bytes / 1.0e6)} MB"
end

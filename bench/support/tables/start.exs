for file <- ~w(bumblebee table), do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Start do
  @moduledoc "What it takes to get a first text from SmolLM2, each time in a VM of its own."

  import Bench.Table

  @rounds 3
  @f32 "SmolLM2-135M's cold start in f32"
  @bf16 "SmolLM2-135M's cold start in bf16"
  @forms [
    {@f32, "f32"},
    {@bf16, "bf16"},
    {"SmolLM2-135M's cold start in Axon's int8", "axon_int8"}
  ]

  @spec names() :: [String.t()]
  def names, do: Enum.map(@forms, &elem(&1, 0))

  @spec print([String.t()], keyword()) :: :ok
  def print(names, _opts) do
    # The download is not a part of the start.
    EXLA.Test.Pretrained.repository(:smollm)

    header(
      ["Workload", "Loading", "Compiling", "First run", "In all", "Temporaries"] ++
        ["Peak resident", "Target", "Met"]
    )

    forms = for {name, form} <- @forms, name == @f32 or name in names, do: form
    rounds = for _round <- 1..@rounds, do: Map.new(forms, &{&1, start(&1)})
    f32 = middle(rounds, "f32")

    for {name, form} <- @forms, name in names do
      row = middle(rounds, form)
      times = Enum.map(row.steps ++ [Enum.sum(row.steps)], &seconds/1)

      line(
        [name | times] ++ [megabytes(row.temporaries), megabytes(row.peak) | met(name, row, f32)]
      )
    end

    :ok
  end

  defp met(@bf16, row, f32) do
    met? = Enum.sum(row.steps) <= Enum.sum(f32.steps) and row.peak < f32.peak
    ["no slower than f32, and smaller", verdict(met?)]
  end

  defp met(_name, _row, _f32), do: ["", ""]

  defp start(form), do: in_new_vm("cold_start.exs", [form])

  defp middle(rounds, form) do
    rounds
    |> Enum.map(& &1[form])
    |> Enum.sort_by(&Enum.sum(&1.steps))
    |> Enum.at(div(@rounds, 2))
  end

  defp megabytes(bytes), do: "#{round(bytes / 1.0e6)} MB"
end

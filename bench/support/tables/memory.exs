for file <- ~w(llama requests table), do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Memory do
  @moduledoc "The resident memory of a quantized model in a serving, above that of an idle VM, against llama.cpp's."

  import Bench.Table

  alias Bench.{Llama, Requests}

  @rows [{"SmolLM2-360M in int8", "int8", "Q8_0"}, {"SmolLM2-360M in int4", "int4", "Q4_0"}]

  @spec names() :: [String.t()]
  def names, do: Enum.map(@rows, &elem(&1, 0))

  @spec print([String.t()]) :: :ok
  def print(names) do
    header(
      ["Model", "Loaded in f32", "Peak while quantizing", "Ratio", "Target", "Met"] ++
        ["Serving", "llama.cpp", "Ratio", "Target", "Met"]
    )

    for {name, format, matrices} <- @rows, name in names do
      theirs = Llama.resident(:smollm_360m, matrices, hd(Requests.prompts(1, 32)), 32)
      ours = in_new_vm("quantized_serving.exs", [format])

      line(
        [name, "#{ours.loaded} MiB", "#{ours.peak} MiB" | share(ours.peak / ours.loaded, 1.2)] ++
          ["#{ours.serving} MiB", "#{matrices}, #{round(theirs)} MiB"] ++
          share(ours.serving / theirs, 1.25)
      )
    end

    :ok
  end

  defp share(ratio, target),
    do: ["#{Float.round(ratio, 2)}", "#{target}", verdict(ratio <= target)]
end

Code.require_file("../table.exs", __DIR__)

defmodule Bench.Tables.Eager do
  @moduledoc "Eager work with empty caches, each time in a VM of its own, and the same all compiled."

  import Bench.Table

  @rows [
    {"the first `Nx.Random.normal`", "normal", {:compilations, 8}},
    {"the first `Nx.stack` of 2,000 small tensors", "stack", {:seconds, 0.2}},
    {"Nx's doctests", "doctests", {:ratio, 0.2}},
    {"Scholar's k-means, 150x4", "k_means", {:ratio, 0.2}},
    {"Bumblebee's featurizer on a new image size, 480x640", "featurizer", {:ratio, 0.2}}
  ]

  @spec names() :: [String.t()]
  def names, do: Enum.map(@rows, &elem(&1, 0))

  @spec print([String.t()]) :: :ok
  def print(names) do
    header([
      "Workload",
      "EXLA",
      "Compilations",
      "With `direct: false`",
      "Compilations",
      "Ratio",
      "Target",
      "Met"
    ])

    for {name, work, target} <- @rows, name in names do
      [{ours, few}, {compiled, many}] = for direct? <- [true, false], do: start(work, direct?)
      measured = %{compilations: few, seconds: ours, ratio: ours / compiled}

      line([
        name,
        duration(ours),
        few,
        duration(compiled),
        many,
        figure(measured.ratio) | met(target, measured)
      ])
    end

    :ok
  end

  defp met({kind, limit}, measured) do
    text = %{compilations: "#{limit} compilations", seconds: duration(limit), ratio: "#{limit}"}
    [text[kind], verdict(measured[kind] <= limit)]
  end

  defp start(work, direct?), do: in_new_vm("eager_start.exs", [work, "#{direct?}"])
end

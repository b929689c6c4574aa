defmodule EXLA.Profile.Table do
  @moduledoc false
  # A profile as text.

  @rows 12

  @doc "Each table has at most `limit` rows, and one for the rest."
  @spec text(map(), pos_integer() | :infinity | nil) :: String.t()
  def text(profile, limit) do
    limit = limit || @rows
    total = total(profile.operations)

    operations =
      for op <- profile.operations, do: {name(op), op.time, ["#{op.count}", shapes(op)]}

    layers =
      for layer <- profile.layers,
          Enum.any?(profile.layers, & &1.name),
          do: {layer.name || "(none)", layer.time, ["#{layer.count}", "#{layer.operation}"]}

    [
      steps(profile),
      shares(~w(operation time share calls shapes), operations, total, limit),
      shares(~w(layer time share calls mostly), layers, total, limit),
      operations != [] and profile.elapsed == nil and
        "The operations add up to #{duration(total)}, " <>
          "which is #{decimal(total / max(profile.running, 1), 2)} times an ordinary run."
    ]
    |> Enum.filter(& &1)
    |> Enum.join("\n\n")
  end

  defp steps(profile) do
    steps =
      for step <- [:tracing, :compiling, :transfers, :running, :elapsed],
          time = Map.fetch!(profile, step),
          do: ["#{step}", duration(time)]

    columns(steps ++ [["peak memory", "#{decimal(profile.peak_memory / 1024 ** 2, 2)} MiB"]], 2)
  end

  defp shares(_head, [], _total, _limit), do: nil

  defp shares(head, rows, total, limit) do
    {shown, others} = Enum.split(rows, min(limit, length(rows)))
    time = Enum.sum(Enum.map(others, &elem(&1, 1)))
    rest = if others == [], do: [], else: [{"#{length(others)} others", time, []}]

    cells =
      for {name, time, more} <- shown ++ rest,
          do: [name, duration(time), "#{decimal(100 * time / max(total, 0.001), 1)}%" | more]

    columns([head | cells], 4)
  end

  defp total(rows), do: Enum.sum(Enum.map(rows, & &1.time))

  defp name(%{name: name, kernel: nil}), do: "#{name}"
  defp name(%{name: name, kernel: kernel}), do: "#{name} (#{kernel})"

  @spec shapes(%{:operands => list(), :results => list(), optional(atom()) => term()}) ::
          String.t()
  def shapes(%{operands: operands, results: results}),
    do: [operands, results] |> Enum.reject(&(&1 == [])) |> Enum.map_join(" -> ", &first_few/1)

  defp first_few([a, b, c, _ | _]), do: "#{a}, #{b}, #{c}, ..."
  defp first_few(typespecs), do: Enum.join(typespecs, ", ")

  # The first column is aligned on the left, and the others up to `aligned` on the right.
  defp columns(rows, aligned) do
    widths =
      for index <- 0..(aligned - 1),
          do: Enum.max(for row <- rows, do: String.length(Enum.at(row, index, "")))

    Enum.map_join(rows, "\n", fn row ->
      row
      |> Enum.with_index(fn
        cell, 0 -> String.pad_trailing(cell, hd(widths))
        cell, index -> String.pad_leading(cell, Enum.at(widths, index, 0))
      end)
      |> Enum.join("  ")
    end)
  end

  defp duration(microseconds) when microseconds < 1000, do: "#{decimal(microseconds, 1)} µs"
  defp duration(microseconds), do: "#{decimal(microseconds / 1000, 1)} ms"

  defp decimal(number, decimals), do: :erlang.float_to_binary(number / 1, decimals: decimals)
end

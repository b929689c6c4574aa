defmodule Bench.Charts do
  @moduledoc """
  Bar charts of a page's ratios, which are the cells that end in `×`. An image shows those of the table
  after it. The page's first image shows instead the rows of all tables that have a name in bold.
  """

  @typep bar :: %{row: String.t(), series: String.t(), ratio: float(), headline?: boolean()}

  @width 760
  @labels 340
  @plot 370
  @bar 16
  @gap 8
  # A longer bar is cut off, or the others would be too short to compare.
  @longest 3
  @colours ~w(#4b2e83 #2a9d8f #e08e0b)

  @doc "The path and the SVG of each image of a page."
  @spec of(Path.t()) :: [{Path.t(), String.t()}]
  def of(page) do
    [_before | parts] = String.split(File.read!(page), ~r/^(?=!\[)/m)
    [{overview, _none} | charts] = Enum.map(parts, &chart/1)

    headlines =
      for {_path, bars} <- charts,
          %{headline?: true} = bar <- Enum.uniq_by(bars, & &1.row),
          do: %{bar | series: ""}

    for {path, bars} <- [{overview, headlines} | charts],
        do: {Path.join(Path.dirname(page), path), svg(bars)}
  end

  @spec chart(String.t()) :: {Path.t(), [bar()]}
  defp chart(text) do
    [_image, path] = Regex.run(~r/\((.*?)\)$/m, text)
    lines = text |> String.split("\n") |> Enum.drop_while(&(not table?(&1)))
    rows = for line <- Enum.take_while(lines, &table?/1), do: cells(line)

    bars =
      for [name | cells] <- Enum.drop(rows, 2),
          {series, cell} <- Enum.zip(tl(hd(rows)), cells),
          [_cell, ratio] <- [Regex.run(~r/(\d+\.\d+)×$/u, cell)] do
        row = String.replace(name, ["**", "`"], "")
        %{row: row, series: series, ratio: String.to_float(ratio), headline?: name =~ "**"}
      end

    {path, bars}
  end

  defp table?(line), do: String.starts_with?(line, "|")
  defp cells(line), do: line |> String.trim("|") |> String.split("|") |> Enum.map(&String.trim/1)

  defp svg(bars) do
    series = bars |> Enum.map(& &1.series) |> Enum.uniq()
    colours = Map.new(Enum.zip(series, @colours))
    scale = @plot / Enum.max([1.5 | for(%{ratio: ratio} <- bars, ratio <= @longest, do: ratio)])
    top = if length(series) > 1, do: 56, else: 36

    {rows, bottom} =
      Enum.map_reduce(Enum.chunk_by(bars, & &1.row), top, fn row, y ->
        {row(row, y, scale, colours), y + length(row) * @bar + @gap}
      end)

    level = round(@labels + scale)

    IO.iodata_to_binary([
      ~s(<svg xmlns="http://www.w3.org/2000/svg" width="#{@width}" viewBox="0 0 #{@width} #{bottom + 24}" ),
      ~s(font-family="sans-serif" font-size="12" fill="#222">\n),
      ~s(<rect width="100%" height="100%" fill="#fff"/>\n),
      text(
        @width / 2,
        20,
        "middle",
        "EXLA's time over that of the fastest peer. Shorter is faster"
      ),
      if(length(series) > 1, do: Enum.with_index(series, &key(&1, &2, colours)), else: []),
      ~s(<path d="M#{level} #{top - 4}V#{bottom}" stroke="#bbb"/>\n),
      rows,
      text(level, bottom + 14, "middle", "as fast"),
      "</svg>\n"
    ])
  end

  defp row([%{row: name} | _] = bars, y, scale, colours) do
    [
      text(@labels - 8, y + length(bars) * @bar / 2 + 3, "end", name)
      | Enum.with_index(bars, fn %{ratio: ratio, series: series}, n ->
          width = round(ratio * scale) |> max(1) |> min(@plot + 10)
          figure = :erlang.float_to_binary(ratio, decimals: 2)

          [
            box(@labels, y + n * @bar, width, colours[series]),
            text(@labels + width + 5, y + n * @bar + 11, "start", figure)
          ]
        end)
    ]
  end

  defp key(series, n, colours) do
    x = @labels + 100 * n
    [box(x, 30, @bar - 2, colours[series]), text(x + @bar + 4, 41, "start", series)]
  end

  defp box(x, y, width, colour),
    do: ~s(<rect x="#{x}" y="#{y}" width="#{width}" height="#{@bar - 2}" fill="#{colour}"/>\n)

  defp text(x, y, anchor, words) do
    words = words |> String.replace("&", "&amp;") |> String.replace("<", "&lt;")
    ~s(<text x="#{round(x)}" y="#{round(y)}" text-anchor="#{anchor}">#{words}</text>\n)
  end
end

defmodule EXLA.Profile.Trace do
  @moduledoc false
  # A profile in Chrome's trace format. Each process is a thread, so that its slices nest.

  alias EXLA.Profile.Table

  @spec json([map()], [map()]) :: iolist()
  def json(steps, operations) do
    slices = steps ++ operations
    threads = slices |> Enum.map(& &1.process) |> Enum.uniq() |> Enum.with_index(1) |> Map.new()

    # A loop repeats a few operations many times.
    {events, _heads} =
      Enum.map_reduce(slices, %{}, fn slice, heads ->
        label = Map.drop(slice, [:start, :time])
        heads = Map.put_new_lazy(heads, label, fn -> head(label, threads) end)
        {[heads[label] | times(slice)], heads}
      end)

    [~s({"traceEvents":[\n), Enum.intersperse(events, ",\n"), "\n]}\n"]
  end

  defp head(label, threads) do
    shapes = if is_map_key(label, :operands), do: Table.shapes(label)
    details = [shapes: shapes, kernel: label[:kernel], layer: label[:layer]]
    args = for {key, text} <- details, text, do: ~s("#{key}":#{string(text)})

    ~s({"name":#{string("#{label.name}")},"ph":"X","pid":1,"tid":#{threads[label.process]},) <>
      ~s("args":{#{Enum.join(args, ",")}},)
  end

  # Both ends are rounded, or a slice could reach into the next.
  defp times(%{start: start, time: time}) do
    from = round(start * 1000)
    ~s("ts":#{microseconds(from)},"dur":#{microseconds(round((start + time) * 1000) - from)}})
  end

  defp microseconds(nanoseconds), do: :erlang.float_to_binary(nanoseconds / 1000, decimals: 3)

  # Elixir 1.17 has no JSON.
  defp string(text) do
    special = for byte <- [?", ?\\ | Enum.to_list(0..31)], do: <<byte>>
    ~s("#{String.replace(String.replace_invalid(text), special, &"\\u00#{Base.encode16(&1)}")}")
  end
end

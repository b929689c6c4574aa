defmodule EXLA.Profile.Trace do
  @moduledoc false
  # A profile in Chrome's trace format. Each process is a thread, so that its slices nest.

  alias EXLA.Profile.Table

  @spec json([map()], [map()]) :: iodata()
  def json(steps, operations) do
    processes = Enum.uniq(for slice <- steps ++ operations, do: slice.process)
    threads = Map.new(Enum.with_index(processes, 1))

    details = &[shapes: Table.shapes(&1), kernel: &1.kernel, layer: &1.layer]
    slices = Enum.map(steps, &{&1, []}) ++ Enum.map(operations, &{&1, details.(&1)})
    events = for {slice, args} <- slices, do: event(slice, threads[slice.process], args)
    [~s({"traceEvents":[\n), Enum.intersperse(events, ",\n"), "\n]}\n"]
  end

  # Both ends are rounded, or a slice could reach into the next.
  defp event(%{name: name, start: start, time: time}, thread, args) do
    from = round(start * 1000)
    to = round((start + time) * 1000)
    args = for {key, text} <- args, text, do: ~s("#{key}":#{string(text)})

    ~s({"name":#{string("#{name}")},"ph":"X","pid":1,"tid":#{thread},"ts":#{microseconds(from)},) <>
      ~s("dur":#{microseconds(to - from)},"args":{#{Enum.join(args, ",")}}})
  end

  defp microseconds(nanoseconds), do: :erlang.float_to_binary(nanoseconds / 1000, decimals: 3)

  # Elixir 1.17 has no JSON.
  defp string(text) do
    special = for byte <- [?", ?\\ | Enum.to_list(0..31)], do: <<byte>>
    ~s("#{String.replace(String.replace_invalid(text), special, &"\\u00#{Base.encode16(&1)}")}")
  end
end

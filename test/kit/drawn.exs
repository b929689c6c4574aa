defmodule EXLA.Kit.Drawn do
  @moduledoc "The fuzzer's programs on the device, against the bounds that the host has given for them."

  alias EXLA.Fuzz.{Check, Child, Draw, Ops, Printer}

  def on_host(seeds) do
    reference = &{&1, Ops.one_by_one(Draw.program(Ops, &1), :quick)}

    # Which of two updates of one element wins is left open, and only the host always takes the last.
    seeds = Enum.reject(seeds, &(Printer.source(Draw.program(Ops, &1)) =~ "indexed_put"))
    for {:ok, result} <- Task.async_stream(seeds, reference, timeout: :infinity), do: result
  end

  @doc "Prints what differs, and returns whether all agree."
  def compare(expected, client_name) do
    {findings, child} =
      Enum.flat_map_reduce(expected, %Child{config: [], timeout: 120_000}, fn {seed, results},
                                                                              child ->
        program = Draw.program(Ops, seed)

        case Child.call(child, {Check, :on_client}, [client_name, program, results]) do
          {{:finding, kind, _cause, text}, child} ->
            {["Seed #{seed}, #{kind}: #{text}\n#{Printer.source(program)}\n"], child}

          {:same, child} ->
            {[], child}
        end
      end)

    Child.stop(child)
    Enum.each(findings, &IO.puts/1)

    IO.puts(
      "#{length(expected) - length(findings)} of #{length(expected)} programs agree with the host"
    )

    findings == []
  end
end

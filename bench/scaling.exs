# Builds, compiles and runs programs of a usual size and of ten times that, each in a VM of its own.
#
#     bin/mix run bench/scaling.exs

Code.require_file("support/usage.exs", __DIR__)

defmodule Bench.Scaling do
  @moduledoc false

  alias Bench.Usage
  alias EXLA.{BinaryBuffer, Client, Executable, Typespec}
  alias EXLA.StableHLO, as: HLO

  @usual [
    {"layers", 200},
    {"arguments", 300},
    {"constant_bytes", 10_000_000},
    {"nesting", 10},
    {"rank", 8}
  ]

  @spec main([String.t()]) :: :ok
  def main([]) do
    IO.puts(
      "| Size in | Usual | Building | Compiling | Memory | Tenfold: building | Compiling | Memory |"
    )

    IO.puts("|---|--:|--:|--:|--:|--:|--:|--:|")

    for {kind, size} <- @usual do
      cells = for size <- [size, 10 * size], do: in_new_vm([kind, "#{size}"])
      IO.puts("| #{String.replace(kind, "_", " ")} | #{size} | #{Enum.join(cells, " | ")} |")
    end

    :ok
  end

  def main([kind, size]) do
    {:ok, _started} = Application.ensure_all_started(:exla)
    measure("layers", 1)
    Usage.reset_peak()
    before = Usage.now().resident
    {building, compiling} = measure(kind, String.to_integer(size))

    IO.write(
      "#{Float.round(building / 1000, 1)} ms | #{div(compiling, 1000)} ms | #{Usage.now().peak - before} MiB"
    )
  end

  defp in_new_vm(arguments) do
    {cells, 0} =
      System.cmd("elixir", ["-pa", Application.app_dir(:exla, "ebin"), __ENV__.file | arguments])

    cells
  end

  defp measure(kind, size) do
    {shapes, fun} = program(kind, size)
    typespecs = Enum.map(shapes, &Typespec.tensor({:f, 32}, &1))

    {building, text} = :timer.tc(fn -> HLO.program(typespecs, fun) end)

    {compiling, executable} =
      :timer.tc(fn -> Executable.compile(Client.fetch!(:host), text, disk_cache: false) end)

    Executable.run(executable, [
      Enum.map(typespecs, &BinaryBuffer.from_binary(<<0::size(Typespec.bits(&1))>>, &1))
    ])

    {building, compiling}
  end

  defp program("layers", count) do
    layer = &(&1 |> HLO.dot(&2) |> HLO.add(&1) |> HLO.tanh())
    {[{64, 64}, {64, 64}], fn [x, w] -> Enum.reduce(1..count, x, fn _, x -> layer.(x, w) end) end}
  end

  defp program("arguments", count),
    do: {List.duplicate({16}, count), &Enum.map(&1, fn x -> HLO.negate(x) end)}

  defp program("rank", rank),
    do: {[Tuple.duplicate(1, rank)], &HLO.sum(HLO.transpose(hd(&1)), [0])}

  defp program("nesting", depth), do: {[{}], &nest(hd(&1), depth)}

  defp program("constant_bytes", bytes),
    do:
      {[{div(bytes, 4)}],
       fn [x] -> HLO.add(x, HLO.from_binary(:rand.bytes(bytes), x.typespec)) end}

  defp nest(x, 0), do: [x]

  defp nest(x, depth),
    do:
      HLO.branch(HLO.compare(x, :lt, depth), fn -> nest(HLO.sine(x), depth - 1) end, fn -> [x] end)
end

Bench.Scaling.main(System.argv())

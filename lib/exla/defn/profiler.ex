defmodule EXLA.Defn.Profiler do
  @moduledoc false
  # Times the steps of one call, and then the operations of a copy of its program that has marks.

  alias EXLA.{Backend, Compat, DeviceBuffer, Executable, Placement, Profile, Tensors}
  alias EXLA.Defn.{Compiler, Options, Program, QuantizedArguments, Runner}
  alias Nx.Defn.Composite

  @rounds 3

  @doc "`opts` has the call's `:arguments`, as `EXLA.Defn.Tracer` gives them."
  @spec run(term(), [Nx.Container.t()], function(), keyword()) :: Profile.t()
  def run(key, vars, trace, opts) do
    options = %{Options.new!(opts) | cache: false}
    # The arguments have to last for several runs.
    vars = Enum.map(vars, fn var -> Composite.traverse(var, &Compat.not_donatable/1) end)

    {tracing, program} = :timer.tc(fn -> Program.build(vars, trace, options) end)
    {options, arguments} = QuantizedArguments.find(program, opts[:arguments], options)
    program = if options.quantized == %{}, do: program, else: Program.build(vars, trace, options)
    {compiling, compiled} = :timer.tc(fn -> Compiler.build(key, options, fn -> program end) end)
    {transfers, arguments} = :timer.tc(fn -> place(arguments, program.inputs, options) end)

    marked = options.target.kernels? && compile_marked(key, vars, trace, options)

    # The fastest run of each counts. The first faults its memory in, and weights are packed in the second.
    run = fn -> :timer.tc(fn -> Runner.run(compiled, arguments, options) end) end
    earlier = for _ <- 2..@rounds, do: elem(run.(), 0)
    {last, result} = run.()
    timelines = marked && for(_ <- 1..@rounds, do: timeline(marked, arguments, options))

    {operations, events} =
      if marked,
        do: operations(elem(marked, 0).marks, Enum.min_by(timelines, &span/1)),
        else: {[], []}

    %Profile{
      result: Backend.to_tensors(result),
      tracing: tracing,
      compiling: compiling,
      transfers: transfers,
      running: Enum.min([last | earlier]),
      peak_memory: Executable.memory_analysis(elem(compiled, 1)).peak,
      operations: operations,
      events: events
    }
  end

  defp place(arguments, used, %{client: client, device_id: device_id}) do
    used = MapSet.new(used)

    for {argument, index} <- Enum.with_index(arguments) do
      if index in used do
        buffer =
          case Tensors.operand(argument.()) do
            %DeviceBuffer{} = buffer ->
              Placement.input!(buffer, {client, device_id})

            %{data: data, typespec: typespec} ->
              DeviceBuffer.place_on_device(data, typespec, client, device_id)
          end

        fn -> buffer end
      else
        argument
      end
    end
  end

  defp compile_marked(key, vars, trace, options),
    do:
      Compiler.build(key, options, fn ->
        Program.build(vars, trace, %{options | profile: true})
      end)

  defp timeline(marked, arguments, options) do
    ref = make_ref()
    Runner.run(marked, arguments, options, &send(self(), {ref, Executable.Run.timeline(&1)}))
    receive do: ({^ref, timeline} -> timeline)
  end

  defp span({totals, _passed}), do: Enum.sum(for {_mark, {_count, time}} <- totals, do: time)

  defp operations(marks, {totals, passed}) do
    operations =
      for({mark, total} <- totals, mark != 0, do: {describe(marks[mark]), total})
      |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))
      |> Enum.map(fn {operation, totals} ->
        {counts, nanoseconds} = Enum.unzip(totals)
        Map.merge(operation, %{count: Enum.sum(counts), time: Enum.sum(nanoseconds) / 1000})
      end)

    events =
      for [{_before, start}, {mark, finish}] <- Enum.chunk_every(passed, 2, 1, :discard),
          mark != 0,
          do:
            Map.merge(describe(marks[mark]), %{start: start / 1000, time: (finish - start) / 1000})

    {Enum.sort_by(operations, & &1.time, :desc), events}
  end

  defp describe({source, kernel}) do
    {name, operands, results} = source || {:other, [], []}
    %{name: name, operands: operands, results: results, kernel: kernel}
  end
end

defmodule EXLA.Defn.Profiler do
  @moduledoc false
  # Times what runs for a profile. A function's operations are timed in a copy of its program that has marks.

  alias EXLA.{Backend, Compat, Executable, Placement, Profile, Tensors}
  alias EXLA.Defn.{Compiler, Options, Program, QuantizedArguments, Runner}
  alias EXLA.Profile.{Recorder, Recording}
  alias Nx.Defn.Composite

  @rounds 3
  @unnamed %{name: :program, operands: [], results: [], kernel: nil, layer: nil}

  @doc "For `EXLA.profile/3`. `opts` has the call's `:arguments`, as `EXLA.Defn.Tracer` gives them."
  @spec run(term(), [Nx.Container.t()], function(), keyword()) :: Profile.t()
  def run(key, vars, trace, opts) do
    recording = Recording.new()
    options = %{Options.new!(opts) | cache: false, debug_nans: false}
    # The arguments have to last for several runs.
    vars = Enum.map(vars, fn var -> Composite.traverse(var, &Compat.not_donatable/1) end)
    build = &Program.build(vars, trace, &1)

    {tracing, program} = Recording.measure(:tracing, fn -> build.(options) end)
    {options, arguments} = QuantizedArguments.find(program, opts[:arguments], options)
    program = if options.quantized == %{}, do: program, else: build.(options)

    {compiling, compiled} =
      Recording.measure(:compiling, fn -> Compiler.build(key, options, fn -> program end) end)

    {transfers, arguments} =
      Recording.measure(:transfers, fn -> place(arguments, program, options) end)

    marked =
      if options.target.kernels? do
        options = %{options | profile: true}
        marked = Compiler.build(key, options, fn -> build.(options) end)

        Enum.min_by(
          Enum.map(1..@rounds, fn _ -> elem(marked(marked, arguments, options), 0) end),
          & &1.time
        )
      end

    # The fastest run of each counts. The first faults its memory in, and weights are packed in the second.
    run = fn ->
      Recording.measure(:running, fn -> Runner.run(compiled, arguments, options) end)
    end

    earlier = for _round <- 2..@rounds, do: elem(run.(), 0)
    {last, result} = run.()
    plain = Enum.min_by([last | earlier], & &1.time)
    running = marked || plain

    # The trace leaves out the runs in between.
    [tracing, compiling, transfers, %{running | start: transfers.start + transfers.time}]
    |> Enum.reduce(recording, &Recording.add(&2, &1))
    |> Recording.finish(
      result: Backend.to_tensors(result),
      running: round(plain.time),
      peak_memory: peak(compiled)
    )
  end

  defp place(arguments, program, %{client: client, device_id: device_id}) do
    used = MapSet.new(program.inputs)

    Enum.with_index(arguments, fn argument, index ->
      if index in used do
        place = fn -> Placement.on_device!(Tensors.operand(argument.()), {client, device_id}) end
        buffer = Runner.naming(fn -> Program.name(program, index) end, place)
        fn -> buffer end
      else
        argument
      end
    end)
  end

  @doc "Runs a compiled function while `EXLA.profile/1` records."
  @spec call(Compiler.compiled(), Compiler.source() | nil, [Runner.argument()], Options.t()) ::
          Runner.result()
  def call(compiled, source, arguments, %{target: %{kernels?: true}} = options)
      when source != nil do
    options = %{options | profile: true}

    {preparing, marked} =
      Recording.measure(:preparing, fn -> Compiler.variant(compiled, source, options) end)

    Recorder.note(preparing)
    {running, result} = marked(marked, arguments, options)
    # Marks keep some values for longer.
    ordinary = if options.quantized == %{}, do: compiled, else: marked
    Recorder.note(Map.put(running, :peak_memory, peak(ordinary)))
    result
  end

  def call(compiled, source, arguments, options) do
    compiled =
      if options.quantized == %{}, do: compiled, else: Compiler.variant(compiled, source, options)

    whole(compiled, %{}, &Runner.run(compiled, arguments, options, &1))
  end

  @doc "Records a run as one operation. `run` is given an observer, so that it waits for the device."
  @spec whole(Compiler.compiled(), map(), (function() -> result)) :: result when result: term()
  def whole({_program, executable} = compiled, label, run) do
    label = @unnamed |> Map.put(:results, executable.output_typespecs) |> Map.merge(label)
    {running, result} = Recording.measure(:running, fn -> run.(& &1) end)
    Recorder.note(running |> Recording.whole(label) |> Map.put(:peak_memory, peak(compiled)))
    result
  end

  @doc "Records an eager operation, unless `run` declines it with `nil`."
  @spec eager(map(), (-> result)) :: result when result: term()
  def eager(label, run) do
    {running, result} = Recording.measure(:running, run)
    if result, do: Recorder.note(Recording.whole(running, Map.merge(@unnamed, label)))
    result
  end

  defp peak({_program, executable}), do: Executable.memory_analysis(executable).peak

  defp marked({%{marks: marks}, _executable} = compiled, arguments, options) do
    ref = make_ref()
    observer = &send(self(), {ref, &1})

    {running, result} =
      Recording.measure(:running, fn -> Runner.run(compiled, arguments, options, observer) end)

    {totals, passed} = receive do: ({^ref, run} -> Executable.Run.timeline(run))
    labels = Map.new(marks, fn {mark, {source, kernel}} -> {mark, label(source, kernel)} end)

    totals =
      for {mark, {count, time}} <- totals, mark != 0, do: {mark, count, time / 1000}

    events =
      for [{_before, start}, {mark, finish}] <- Enum.chunk_every(passed, 2, 1, :discard),
          mark != 0,
          do: {mark, start / 1000, (finish - start) / 1000}

    {Map.merge(running, %{labels: labels, totals: totals, events: events}), result}
  end

  defp label(source, kernel), do: Map.put(source || %{@unnamed | name: :other}, :kernel, kernel)
end

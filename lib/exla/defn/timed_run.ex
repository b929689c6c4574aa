defmodule EXLA.Defn.TimedRun do
  @moduledoc false
  # Times a run for a profile. A function's operations are timed in a copy of its program that has marks.

  alias EXLA.Defn.{Compiler, Options, Runner}
  alias EXLA.Executable
  alias EXLA.Profile.{Recorder, Recording}

  @unnamed %{name: :program, operands: [], results: [], kernel: nil, layer: nil}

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
    compiled = Compiler.variant(compiled, source, options)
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

  @doc "The bytes that a run takes."
  @spec peak(Compiler.compiled()) :: non_neg_integer()
  def peak({_program, executable}), do: Executable.memory_analysis(executable).peak

  @doc "Runs a program that has marks."
  @spec marked(Compiler.compiled(), [Runner.argument()], Options.t()) ::
          {Recording.entry(), Runner.result()}
  def marked({%{marks: marks}, _executable} = compiled, arguments, options) do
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

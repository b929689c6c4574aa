defmodule EXLA.Defn.Profiler do
  @moduledoc false
  # `EXLA.profile/3`: times the steps of one call, and then its operations.

  alias EXLA.{Backend, Compat, Placement, Profile, Tensors}
  alias EXLA.Defn.{Compiler, Options, Program, QuantizedArguments, Runner, TimedRun}
  alias EXLA.Profile.Recording
  alias Nx.Defn.Composite

  @rounds 3

  @doc "`opts` has the call's `:arguments`, as `EXLA.Defn.Tracer` gives them."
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
          Enum.map(1..@rounds, fn _ -> elem(TimedRun.marked(marked, arguments, options), 0) end),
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
      peak_memory: TimedRun.peak(compiled)
    )
  end

  defp place(arguments, program, %{client: client, device_id: device_id}) do
    used = MapSet.new(program.inputs)

    Enum.with_index(arguments, fn argument, index ->
      if index in used do
        place = fn -> Placement.on_device!(Tensors.operand(argument.()), {client, device_id}) end
        buffer = Runner.naming(program, index, place)
        fn -> buffer end
      else
        argument
      end
    end)
  end
end

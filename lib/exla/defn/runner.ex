defmodule EXLA.Defn.Runner do
  @moduledoc false
  # Runs a compiled function on its arguments.

  require Logger

  alias EXLA.{Captured, DeviceBuffer, Executable, Placement, Quantized, Tensors}
  alias EXLA.Defn.{Callback, CallbackErrors, Compiler, Options, Program, Sharding}

  @typedoc "Returns an argument. It is not called unless the program needs that."
  @type argument :: (-> Nx.Tensor.t() | Executable.input())

  @typedoc "The templates of the results, and a buffer for each."
  @type result :: {Nx.Container.t(), [DeviceBuffer.t() | Quantized.t()]}

  @typedoc "Is shown the run when that is over."
  @type observer :: (Executable.Run.t() -> term()) | nil

  @spec run(Compiler.compiled(), [argument()], Options.t(), observer()) :: result()
  def run({program, executable}, args, options, observer \\ nil) do
    # The function may have been compiled on another node.
    %{client: client} = executable = Executable.local(executable)
    %{captured: captured, callbacks: calls, output: output} = program
    args = List.to_tuple(args)
    device_id = options.device_id
    watch = observer || options.debug
    place = {client, device_id}
    inputs = [inputs(program, args, place) ++ Captured.inputs(captured, place)]

    [buffers] =
      if map_size(calls) == 0 do
        execute({program, executable}, inputs, [device_id: device_id], watch)
      else
        callbacks =
          for {name, call} <- calls, do: {name, bind(call, program, args, options)}

        run =
          &execute({program, executable}, inputs, [device_id: device_id, callbacks: &1], watch)

        CallbackErrors.passing_on(callbacks, run)
      end

    {output, as_quantized(buffers, program.returned)}
  end

  defp bind({:input, index} = call, program, args, options) do
    input = Callback.bind(call, args, options.hooks)
    # The function is copied to another process.
    only_paths = %Program{text: nil, paths: program.paths}
    &naming(only_paths, index, fn -> input.(&1) end)
  end

  defp bind(call, _program, args, options), do: Callback.bind(call, args, options.hooks)

  defp as_quantized(buffers, none) when none == %{}, do: buffers

  defp as_quantized(buffers, layouts) do
    Enum.with_index(buffers, fn buffer, index ->
      if layout = layouts[index], do: %Quantized{panels: buffer, layout: layout}, else: buffer
    end)
  end

  @doc "Runs a sharded function, on one list of arguments for each partition."
  @spec run_sharded(Compiler.compiled(), [[argument()]], Options.t(), observer()) :: [result()]
  def run_sharded({program, executable}, args_list, options, observer) do
    first = max(executable.device_id, 0)

    inputs =
      Enum.with_index(
        args_list,
        &inputs(program, List.to_tuple(&1), {options.client, first + &2})
      )

    output = Sharding.parts(program.output, executable.output_typespecs)

    {program, executable}
    |> execute(inputs, [device_id: executable.device_id], observer || options.debug)
    |> Enum.map(&{output, &1})
  end

  defp inputs(program, args, place) do
    for index <- program.inputs do
      try do
        Placement.input!(Tensors.operand(elem(args, index).()), place)
      rescue
        error -> blame(error, Program.name(program, index), __STACKTRACE__)
      end
    end
  end

  @doc "Calls `fun`, and adds the name of the argument that it handles to what it raises."
  @spec naming(Program.t(), non_neg_integer(), (-> result)) :: result when result: term()
  def naming(program, index, fun) do
    fun.()
  rescue
    error -> blame(error, Program.name(program, index), __STACKTRACE__)
  end

  @spec blame(Exception.t(), String.t(), Exception.stacktrace()) :: no_return()
  defp blame(%kind{message: message} = error, name, stacktrace)
       when kind in [ArgumentError, RuntimeError],
       do: reraise(%{error | message: "#{message}\n\nThe tensor is #{name}"}, stacktrace)

  defp blame(error, _name, stacktrace), do: reraise(error, stacktrace)

  # The runtime and XLA know an argument only by its number among those that the program takes.
  defp execute({program, executable}, inputs, opts, watch) do
    start(executable, inputs, opts, watch)
  rescue
    error in [ArgumentError, RuntimeError] ->
      named =
        Regex.replace(~r/\bargument (\d+)/, error.message, fn whole, number ->
          index = Enum.at(program.inputs, String.to_integer(number))
          if index, do: Program.name(program, index), else: whole
        end)

      reraise %{error | message: named}, __STACKTRACE__
  end

  defp start(executable, inputs, opts, false), do: Executable.run(executable, inputs, opts)

  defp start(executable, inputs, opts, observer) when is_function(observer) do
    run = Executable.run_async(executable, inputs, opts)
    tap(Executable.await(run), fn _outputs -> observer.(run) end)
  end

  defp start(executable, inputs, opts, true) do
    {starting, run} = :timer.tc(fn -> Executable.run_async(executable, inputs, opts) end)
    {waiting, outputs} = :timer.tc(fn -> Executable.await(run) end)
    device_id = max(opts[:device_id], 0)
    queued = Executable.Run.queued_microseconds(run)
    Logger.debug("EXLA device #{device_id} lock in #{Compiler.milliseconds(queued)}")

    Logger.debug(
      "EXLA execution on device #{device_id} in #{Compiler.milliseconds(starting + waiting - queued)}"
    )

    outputs
  end
end

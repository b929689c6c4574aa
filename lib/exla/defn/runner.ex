defmodule EXLA.Defn.Runner do
  @moduledoc false
  # Runs a compiled function on its arguments.

  require Logger

  alias EXLA.{Captured, DeviceBuffer, Executable, Placement, Quantized, Tensors}
  alias EXLA.Defn.{Callback, CallbackErrors, Compiler, Options, Sharding}

  @typedoc "Returns an argument. It is not called unless the program needs that."
  @type argument :: (-> Nx.Tensor.t() | Executable.input())

  @typedoc "The templates of the results, and a buffer for each."
  @type result :: {Nx.Container.t(), [DeviceBuffer.t() | Quantized.t()]}

  @doc "`observer` is shown the run when that is over."
  @spec run(Compiler.compiled(), [argument()], Options.t(), (Executable.Run.t() -> term()) | nil) ::
          result()
  def run({program, executable}, args, options, observer \\ nil) do
    # The function may have been compiled on another node.
    %{client: client} = executable = Executable.local(executable)
    %{inputs: used, captured: captured, callbacks: calls, output: output} = program
    args = List.to_tuple(args)
    device_id = options.device_id
    watch = observer || options.debug
    place = {client, device_id}
    inputs = [inputs(used, args, place) ++ Captured.inputs(captured, place)]

    [buffers] =
      if map_size(calls) == 0 do
        execute(executable, inputs, [device_id: device_id], watch)
      else
        callbacks =
          for {name, call} <- calls, do: {name, Callback.bind(call, args, options.hooks)}

        run = &execute(executable, inputs, [device_id: device_id, callbacks: &1], watch)
        CallbackErrors.passing_on(callbacks, run)
      end

    {output, as_quantized(buffers, program.returned)}
  end

  defp as_quantized(buffers, none) when none == %{}, do: buffers

  defp as_quantized(buffers, layouts) do
    Enum.with_index(buffers, fn buffer, index ->
      if layout = layouts[index], do: %Quantized{panels: buffer, layout: layout}, else: buffer
    end)
  end

  @doc "Runs a sharded function, on one list of arguments for each partition."
  @spec run_sharded(Compiler.compiled(), [[argument()]], Options.t()) :: [result()]
  def run_sharded({program, executable}, args_list, options) do
    first = max(executable.device_id, 0)

    inputs =
      Enum.with_index(
        args_list,
        &inputs(program.inputs, List.to_tuple(&1), {options.client, first + &2})
      )

    output = Sharding.parts(program.output, executable.output_typespecs)

    executable
    |> execute(inputs, [device_id: executable.device_id], options.debug)
    |> Enum.map(&{output, &1})
  end

  defp inputs([index | rest], args, place) do
    operand = Tensors.operand(elem(args, index).())
    [Placement.input!(operand, place) | inputs(rest, args, place)]
  end

  defp inputs([], _args, _place), do: []

  defp execute(executable, inputs, opts, false), do: Executable.run(executable, inputs, opts)

  defp execute(executable, inputs, opts, observer) when is_function(observer) do
    run = Executable.run_async(executable, inputs, opts)
    tap(Executable.await(run), fn _outputs -> observer.(run) end)
  end

  defp execute(executable, inputs, opts, true) do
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

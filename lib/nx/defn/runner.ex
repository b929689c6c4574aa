defmodule EXLA.Defn.Runner do
  @moduledoc false
  # Runs a compiled function on its arguments.

  require Logger

  alias EXLA.{Executable, Tensors}
  alias EXLA.Defn.{Callback, Compiler, Options}

  @doc "Each argument is a function that returns its tensor. Those not needed are never called."
  @spec run(Compiler.compiled(), [(-> Nx.Tensor.t())], Options.t()) :: Nx.Container.t()
  def run({program, executable}, args, %{client: client, device_id: device_id} = options) do
    args = List.to_tuple(args)

    inputs =
      for index <- program.inputs, do: Tensors.argument!(elem(args, index).(), client, device_id)

    callbacks =
      for {name, callback} <- program.callbacks,
          do: {name, Callback.bind(callback, args, options.hooks)}

    [buffers] =
      execute(executable, [inputs], [device_id: device_id, callbacks: callbacks], options.debug)

    Tensors.fill(program.output, buffers)
  end

  defp execute(executable, inputs, opts, false), do: Executable.run(executable, inputs, opts)

  defp execute(executable, inputs, opts, true) do
    {starting, run} = :timer.tc(fn -> Executable.run_async(executable, inputs, opts) end)
    {waiting, outputs} = :timer.tc(fn -> Executable.await(run) end)
    {device_id, queued} = {opts[:device_id], Executable.Run.queued_microseconds(run)}
    Logger.debug("EXLA device #{device_id} lock in #{Compiler.milliseconds(queued)}")

    Logger.debug(
      "EXLA execution on device #{device_id} in #{Compiler.milliseconds(starting + waiting - queued)}"
    )

    outputs
  end
end

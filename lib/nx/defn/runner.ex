defmodule EXLA.Defn.Runner do
  @moduledoc false
  # Runs a compiled function on its arguments.

  require Logger

  alias EXLA.{Executable, Tensors}
  alias EXLA.Defn.{Compiler, Options}
  alias Nx.Defn.Composite

  @doc "Each argument is a function that returns its tensor. Those not needed are never called."
  @spec run(Compiler.compiled(), [(-> Nx.Tensor.t())], Options.t()) :: Nx.Container.t()
  def run({program, executable}, args, %{client: client, device_id: device_id} = options) do
    args = List.to_tuple(args)

    inputs =
      for index <- program.inputs, do: Tensors.argument!(elem(args, index).(), client, device_id)

    [buffers] = execute(executable, inputs, options)
    fill = fn template, [buffer | rest] -> {Tensors.with_buffer(template, buffer), rest} end
    {output, []} = Composite.traverse(program.output, buffers, fill)
    output
  end

  defp execute(executable, inputs, %{debug: false, device_id: device_id}),
    do: Executable.run(executable, [inputs], device_id: device_id)

  defp execute(executable, inputs, %{device_id: device_id} = options) do
    {time, outputs} = :timer.tc(fn -> execute(executable, inputs, %{options | debug: false}) end)
    Logger.debug("EXLA device #{device_id} lock in #{Compiler.milliseconds(0)}")
    Logger.debug("EXLA execution on device #{device_id} in #{Compiler.milliseconds(time)}")
    outputs
  end
end

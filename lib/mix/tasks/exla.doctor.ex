defmodule Mix.Tasks.Exla.Doctor do
  @shortdoc "Checks that EXLA works here, and says how to mend what does not"
  @moduledoc """
  Reports the toolchain, plugins, devices and caches, checks the answers of a few small programs
  on each client, and times a product.

      mix exla.doctor

  It fails if it finds a problem. See `EXLA.Doctor`.
  """

  use Mix.Task

  @requirements ["app.config"]

  @impl true
  @spec run([String.t()]) :: :ok
  def run(_args), do: with(:error <- EXLA.Doctor.print(), do: exit({:shutdown, 1}))
end

defmodule EXLA.Application do
  @moduledoc false
  use Application

  @impl true
  @spec start(Application.start_type(), term()) :: Supervisor.on_start()
  def start(_type, _args) do
    EXLA.Telemetry.reset()
    EXLA.Direct.Budget.init()
    EXLA.Executable.DiskCache.init()
    EXLA.Executable.CallbackDepth.init()

    Supervisor.start_link([EXLA.Client.Registry, EXLA.Cache],
      strategy: :one_for_one,
      name: EXLA.Supervisor
    )
  end

  @impl true
  @spec stop(term()) :: :ok
  def stop(_state), do: EXLA.Client.stop_all()
end

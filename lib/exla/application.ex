defmodule EXLA.Application do
  @moduledoc false
  use Application

  @impl true
  @spec start(Application.start_type(), term()) :: Supervisor.on_start()
  def start(_type, _args) do
    keys = Keyword.keys(Application.get_all_env(:exla))
    EXLA.Ignored.init()
    EXLA.Ignored.unknown(keys, EXLA.Settings.keys(), "in `config :exla`")
    EXLA.Telemetry.reset()
    EXLA.Direct.Budget.init()
    EXLA.Executable.DiskCache.init()
    EXLA.Executable.CallbackDepth.init()

    Supervisor.start_link([EXLA.Client.Registry, EXLA.Cache, EXLA.Reloads, EXLA.Profile.Recorder],
      strategy: :one_for_one,
      name: EXLA.Supervisor
    )
  end

  @impl true
  @spec stop(term()) :: :ok
  def stop(_state), do: EXLA.Client.stop_all()
end

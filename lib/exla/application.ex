defmodule EXLA.Application do
  @moduledoc false
  use Application

  @keys ~w(clients default_client preferred_clients cache_size disk_cache disk_cache_size direct
           disabled_passes float_to_integer callback_errors check_recompilation
           compile_timeout precompiled_url add_backend_on_inspect)a

  @impl true
  @spec start(Application.start_type(), term()) :: Supervisor.on_start()
  def start(_type, _args) do
    keys = Keyword.keys(Application.get_all_env(:exla))
    EXLA.Ignored.unknown(keys, @keys, "in `config :exla`")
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

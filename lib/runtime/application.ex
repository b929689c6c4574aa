defmodule EXLA.Application do
  @moduledoc false
  use Application

  @impl true
  @spec start(Application.start_type(), term()) :: Supervisor.on_start()
  def start(_type, _args) do
    Supervisor.start_link([EXLA.Client, EXLA.Cache],
      strategy: :one_for_one,
      name: EXLA.Supervisor
    )
  end
end

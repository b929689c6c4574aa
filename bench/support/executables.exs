defmodule Bench.Executables do
  @moduledoc "Finds out what a function of Nx runs."

  alias EXLA.Executable

  @doc "Calls `fun`, and returns the executables that ran meanwhile."
  @spec run_by((-> term())) :: [Executable.t()]
  def run_by(fun) do
    id = make_ref()
    :ok = :telemetry.attach(id, [:exla, :run], &__MODULE__.report/4, {self(), id})
    fun.()
    :ok = :telemetry.detach(id)
    reported(id)
  end

  @doc "The bytes that XLA sets aside for a run, beside its arguments and results."
  @spec temporaries(Executable.t()) :: non_neg_integer()
  def temporaries(executable), do: Executable.memory_analysis(executable).temporaries

  @spec report(list(), map(), map(), {pid(), reference()}) :: term()
  def report(_event, _measurements, %{executable: executable}, {pid, id}),
    do: send(pid, {id, executable})

  defp reported(id) do
    receive do
      {^id, executable} -> [executable | reported(id)]
    after
      0 -> []
    end
  end
end

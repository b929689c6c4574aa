# Loads SmolLM2, compiles it and generates once, in this VM, and writes what that took to a file.
#
#     bin/mix run bench/support/cold_start.exs f32|bf16|axon_int8 FILE

for file <- ~w(bumblebee usage), do: Code.require_file("#{file}.exs", __DIR__)

[form, file] = System.argv()

# An empty disk cache, as on a new machine: writing to it is a part of the start.
Application.put_env(:exla, :disk_cache, Path.join(Path.dirname(file), "programs"))

{name, adapt} =
  case form do
    "f32" -> {"SmolLM2-135M, 32 tokens after 32", & &1}
    "bf16" -> {"SmolLM2-135M in bf16", & &1}
    "axon_int8" -> {"SmolLM2-135M, 32 tokens after 32", &Bench.Bumblebee.quantize/1}
  end

defmodule Bench.ColdStart do
  @moduledoc false

  @spec report(list(), map(), map(), pid()) :: term()
  def report(_event, _measurements, %{executable: executable}, pid),
    do: send(pid, {:ran, executable})
end

{loading, workload} = :timer.tc(fn -> Bench.Bumblebee.workload(name, adapt) end)
{compiling, run} = Bench.Bumblebee.compile(workload)
:ok = :telemetry.attach(:cold_start, [:exla, :run], &Bench.ColdStart.report/4, self())
{running, _tokens} = :timer.tc(run)
peak = Bench.Usage.now().peak

executable =
  receive do
    {:ran, executable} -> executable
  after
    0 -> raise "the run was not reported"
  end

result = %{
  steps: [loading / 1.0e6, compiling, running / 1.0e6],
  temporaries: EXLA.Executable.memory_analysis(executable).temporaries,
  peak: peak * 2 ** 20
}

File.write!(file, :erlang.term_to_binary(result))

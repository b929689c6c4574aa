# Loads SmolLM2, compiles it and generates once, in this VM, and writes what that took to a file.
#
#     bin/mix run bench/support/cold_start.exs f32|bf16|axon_int8 FILE

for file <- ~w(bumblebee executables usage), do: Code.require_file("#{file}.exs", __DIR__)

[form, file] = System.argv()

# An empty disk cache, as on a new machine: writing to it is a part of the start.
Application.put_env(:exla, :disk_cache, Path.join(Path.dirname(file), "programs"))

{name, adapt} =
  case form do
    "f32" -> {"SmolLM2-135M, 32 tokens after 32", & &1}
    "bf16" -> {"SmolLM2-135M in bf16", & &1}
    "axon_int8" -> {"SmolLM2-135M, 32 tokens after 32", &Bench.Bumblebee.quantize/1}
  end

{loading, workload} = :timer.tc(fn -> Bench.Bumblebee.workload(name, adapt) end)
{compiling, run} = Bench.Bumblebee.compile(workload)
{running, [executable | _]} = :timer.tc(fn -> Bench.Executables.run_by(run) end)
peak = Bench.Usage.now().peak

result = %{
  steps: [loading / 1.0e6, compiling, running / 1.0e6],
  temporaries: Bench.Executables.temporaries(executable),
  peak: peak * 2 ** 20
}

File.write!(file, :erlang.term_to_binary(result))

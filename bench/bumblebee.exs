# Times Bumblebee's own graphs, with real weights, in turn with OpenVINO, ONNX Runtime and llama.cpp.
# Bumblebee must be on the code path.
#
#     bin/mix run bench/bumblebee.exs [table ...] [word ...] [--instructions set]
#
# The tables are encoders, generation, serving, memory, cases, quality, start, eager and tools. With words, only
# the rows whose names contain one of them are run.
# With --instructions avx2 or avx2_vnni, our kernels and OpenVINO use no more than that set.

unless Code.ensure_loaded?(Bumblebee), do: Mix.raise("Bumblebee is not on the code path")

Application.put_env(:exla, :disk_cache, false)

{options, arguments} =
  OptionParser.parse!(System.argv(), strict: [instructions: :string])

if set = options[:instructions] do
  unless EXLA.NIF.instructions(set) == set, do: Mix.raise("This processor has no #{set}")
  System.put_env("ONEDNN_MAX_CPU_ISA", String.upcase(set))
end

all = ~w(encoders generation serving memory cases quality start eager tools)
{tables, words} = Enum.split_with(arguments, &(&1 in all))

chosen =
  for table <- all,
      tables == [] or table in tables,
      [{module, _code}] = Code.require_file("support/tables/#{table}.exs", __DIR__),
      names = Enum.filter(module.names(), &(words == [] or String.contains?(&1, words))),
      names != [],
      do: {module, names}

if chosen == [], do: Mix.raise("No row is chosen by #{inspect(arguments)}")

for {module, names} <- chosen do
  module.print(names)
  IO.puts("")
end

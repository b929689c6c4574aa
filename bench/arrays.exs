# Times Nx's operations, and short compositions of them, beside NumPy, PyTorch and JAX.
# Nx 1.x must be on the code path.
#
#     bin/mix run bench/arrays.exs [word ...] [--seed 1] [--above 1.5]
#
# With words, only the rows whose names contain one of them are run. The seed draws the sizes and the data.
# With --above, a row is printed only if it has a higher ratio, or misses another target.

unless Code.ensure_loaded?(Nx), do: Mix.raise("Nx is not on the code path")

Application.put_env(:exla, :disk_cache, false)
Nx.global_default_backend(EXLA.Backend)
Nx.Defn.global_default_options(compiler: EXLA)
Code.require_file("support/tables/arrays.exs", __DIR__)

{options, words} = OptionParser.parse!(System.argv(), strict: [seed: :integer, above: :float])

cases =
  Enum.filter(Bench.Tables.Arrays.cases(), &(words == [] or String.contains?(&1.name, words)))

if cases == [], do: Mix.raise("No row is chosen by #{inspect(words)}")

Bench.Tables.Arrays.print(cases, options[:seed] || :rand.uniform(1_000_000), options[:above] || 0)

# Times Scholar's models in turn with scikit-learn's. Scholar must be on the code path.
#
#     bin/mix run bench/scholar.exs [word ...]
#
# With words, only the rows whose names contain one of them are run.

unless Code.ensure_loaded?(Scholar.Cluster.KMeans),
  do: Mix.raise("Scholar is not on the code path")

Application.put_env(:exla, :disk_cache, false)
Nx.global_default_backend(EXLA.Backend)
Code.require_file("support/tables/scholar.exs", __DIR__)

words = System.argv()
names = Enum.filter(Bench.Tables.Scholar.names(), &(words == [] or String.contains?(&1, words)))
if names == [], do: Mix.raise("No row is chosen by #{inspect(words)}")

Bench.Tables.Scholar.print(names)

# Times EXLA and the current JAX in turn, on the same programs and data.
#
#     bin/mix run bench/run.exs [word ...]
#
# With words, only the rows whose names contain one of them are run.

for file <- ~w(support/jax support/table runtime concurrency),
    do: Code.require_file("#{file}.exs", __DIR__)

wanted? = fn {name, _target, _setup} ->
  System.argv() == [] or String.contains?(name, System.argv())
end

(Bench.Runtime.rows() ++ Bench.Concurrency.rows())
|> Enum.filter(wanted?)
|> Bench.Table.print(Bench.Jax.start())

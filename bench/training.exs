# Times Axon's own training step, with AdamW, in turn with PyTorch's. Axon must be on the code path,
# and for the rows of DistilBERT also Bumblebee.
#
#     bin/mix run bench/training.exs [word ...] [--steps 200]
#
# With words, only the rows whose names contain one of them are run. The loss is that after so many steps.

unless Code.ensure_loaded?(Axon), do: Mix.raise("Axon is not on the code path")

Application.put_env(:exla, :disk_cache, false)
Code.require_file("support/tables/training.exs", __DIR__)

{options, words} = OptionParser.parse!(System.argv(), strict: [steps: :integer])
names = Enum.filter(Bench.Tables.Training.names(), &(words == [] or String.contains?(&1, words)))
if names == [], do: Mix.raise("No row is chosen by #{inspect(words)}")

Bench.Tables.Training.print(names, options[:steps] || 200)

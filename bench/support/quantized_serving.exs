# Loads SmolLM2-360M, quantizes it and serves it, in this VM, and writes the memory that took to a file.
#
#     bin/mix run bench/support/quantized_serving.exs int8|int4 FILE

for file <- ~w(bumblebee usage), do: Code.require_file("#{file}.exs", __DIR__)

alias Bench.Usage
alias EXLA.Test.Pretrained

[format, file] = System.argv()
Application.put_env(:exla, :disk_cache, false)
repository = Pretrained.repository(:smollm_360m)

# Only compiled code lets go of a variable after its last use.
defmodule Bench.QuantizedServing do
  @moduledoc false

  @doc "The resident memory, once the allocator has given back what is free."
  @spec settled() :: non_neg_integer()
  def settled do
    Enum.each(Process.list(), &:erlang.garbage_collect/1)
    # The VM keeps up to ten free segments, and unmaps one each second.
    Process.sleep(12_000)
    Usage.now().resident
  end

  @doc "The model, the memory before it was quantized, and the peak meanwhile."
  @spec load(:int8 | :int4) :: {map(), non_neg_integer(), non_neg_integer()}
  def load(format) do
    {params, model} = Map.pop!(Pretrained.load(:smollm_360m), :params)
    loaded = settled()
    Usage.reset_peak()
    {Map.put(model, :params, EXLA.quantize(params, format)), loaded, Usage.now().peak}
  end
end

EXLA.Client.fetch!(:host)
idle = Bench.QuantizedServing.settled()
{model, loaded, peak} = Bench.QuantizedServing.load(String.to_atom(format))
{:ok, tokenizer} = Bumblebee.load_tokenizer(repository)
{:ok, config} = Bumblebee.load_generation_config(repository)

serving =
  Bumblebee.Text.generation(model, tokenizer, Bumblebee.configure(config, max_new_tokens: 32),
    compile: [batch_size: 1, sequence_length: 32],
    defn_options: [compiler: EXLA]
  )

{:ok, _pid} = Nx.Serving.start_link(serving: serving, name: :chat)
for _ <- 1..3, do: Nx.Serving.batched_run(:chat, "The capital of France is")

result = %{
  loaded: loaded - idle,
  peak: peak - idle,
  serving: Bench.QuantizedServing.settled() - idle
}

File.write!(file, :erlang.term_to_binary(result))

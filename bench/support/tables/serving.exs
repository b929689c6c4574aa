for file <- ~w(bumblebee table), do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Serving do
  @moduledoc "A request through `Nx.Serving`, streamed and sampled, against the same with one thing changed."

  import Bench.Table

  alias EXLA.Test.Pretrained

  @models [{"SmolLM2-135M", :smollm}, {"distilgpt2", :distilgpt2}, {"Flan-T5 small", :flan_t5}]

  @prompt "Write a long story about a girl who follows a white rabbit into a hole under a hedge."
  @tokens 32

  @changes [
    {"Greedy, not streamed", greedy: true},
    {"Padded to 4 x 512", compile: [batch_size: 4, sequence_length: 512]},
    {"960 tokens allowed", allowed: 960},
    {"In int8", quantize: :int8},
    {"In int4", quantize: :int4}
  ]

  @spec names() :: [String.t()]
  def names, do: Enum.map(@models, &elem(&1, 0))

  @spec print([String.t()]) :: :ok
  def print(names) do
    header(["Model", "#{@tokens} tokens (quartiles)" | Enum.map(@changes, &elem(&1, 0))])
    for {name, model} <- @models, name in names, do: line([name | apart(fn -> row(model) end)])
    :ok
  end

  defp row(model) do
    loaded = Pretrained.load(model)
    sides = for opts <- [[] | Enum.map(@changes, &elem(&1, 1))], do: side(model, loaded, opts)
    [plain | changed] = in_turn(sides, 0.3)
    [spread(plain) | Enum.map(changed, &hd(ratio(&1, plain, nil)))]
  end

  defp side(model, loaded, opts) do
    {:ok, tokenizer} = Bumblebee.load_tokenizer(Pretrained.repository(model))
    {:ok, config} = Bumblebee.load_generation_config(Pretrained.repository(model))
    config = %{config | pad_token_id: config.pad_token_id || config.eos_token_id}
    length = Nx.size(Bumblebee.apply_tokenizer(tokenizer, @prompt)["input_ids"])

    strategy =
      if opts[:greedy], do: [], else: [strategy: %{type: :multinomial_sampling, top_p: 0.9}]

    config = Bumblebee.configure(config, strategy ++ ending(loaded, length, opts[:allowed]))

    params =
      if format = opts[:quantize], do: EXLA.quantize(loaded.params, format), else: loaded.params

    serving =
      Bumblebee.Text.generation(%{loaded | params: params}, tokenizer, config,
        compile: opts[:compile] || [batch_size: 1, sequence_length: length],
        defn_options: [compiler: EXLA],
        stream: !opts[:greedy]
      )

    name = :"serving #{System.unique_integer()}"
    {:ok, _pid} = Nx.Serving.start_link(serving: serving, name: name, batch_timeout: 0)
    timed(fn -> name |> Nx.Serving.batched_run(%{text: @prompt, seed: 1}) |> Enum.to_list() end)
  end

  defp ending(_loaded, _length, nil), do: [max_new_tokens: @tokens, eos_token_id: nil]

  # The text ends with a token that is forced, and too rare to come sooner.
  defp ending(%{spec: spec}, length, allowed) do
    start = if spec.architecture == :for_conditional_generation, do: 1, else: length
    last = spec.vocab_size - 2
    [max_new_tokens: allowed, eos_token_id: last, forced_token_ids: [{start + @tokens - 1, last}]]
  end
end

Code.require_file("bumblebee.exs", __DIR__)

defmodule Bench.Requests do
  @moduledoc "Requests to a model as a serving makes them, with their padding."

  alias EXLA.Test.Pretrained

  @typedoc "How many sequences, the tokens of each prompt, and those that are generated."
  @type sizes :: {pos_integer(), pos_integer(), pos_integer()}

  # No text of the benchmark has it, so only `:allowed` ends one with it.
  @last_token 49_151

  @doc "The same in every VM."
  @spec prompts(pos_integer(), pos_integer()) :: [[pos_integer()]]
  def prompts(count, length) do
    :rand.seed(:exsss, 1)
    for _ <- 1..count, do: for(_ <- 1..length, do: 1000 + :rand.uniform(20_000))
  end

  @doc """
  SmolLM2's greedy generation. It can be `:padded` to a batch size and a length, and be `:allowed`
  more tokens than it generates.
  """
  @spec generation(map(), sizes(), keyword()) :: Bench.Bumblebee.workload()
  def generation(%{model: model, spec: spec, params: params}, {count, prompt, length}, opts) do
    {:ok, config} = Bumblebee.load_generation_config(Pretrained.repository(:smollm))

    ending =
      case opts[:allowed] do
        nil ->
          [max_new_tokens: length, eos_token_id: nil]

        most ->
          [
            max_new_tokens: most,
            eos_token_id: @last_token,
            forced_token_ids: [{prompt + length - 1, @last_token}]
          ]
      end

    generate =
      Bumblebee.Text.Generation.build_generate(model, spec, Bumblebee.configure(config, ending))

    {batch, padded} = opts[:padded] || {count, prompt}
    rows = for row <- prompts(count, prompt), do: List.duplicate(0, padded - prompt) ++ row
    inputs = Map.put(tokens(rows, batch), "seed", Nx.broadcast(Nx.s64(0), {batch}))
    wanted = [0..(count - 1), 0..(length - 1)]
    {&generate.(&1, &2).token_ids[wanted], [params, Nx.backend_copy(inputs, EXLA.Backend)]}
  end

  @doc "An encoder on so many texts, in a batch of this size and length."
  @spec embedding(map(), pos_integer(), {pos_integer(), pos_integer()}) ::
          Bench.Bumblebee.workload()
  def embedding(%{model: model, params: params}, count, {batch, length}) do
    {_init, predict} = Axon.build(model)
    inputs = Nx.backend_copy(tokens(prompts(count, length), batch), EXLA.Backend)
    {&predict.(&1, &2).hidden_state, [params, inputs]}
  end

  defp tokens([first | _] = rows, batch) do
    rows = rows ++ List.duplicate(Enum.map(first, fn _token -> 0 end), batch - length(rows))
    mask = for row <- rows, do: Enum.map(row, &min(&1, 1))
    %{"input_ids" => Nx.u32(rows), "attention_mask" => Nx.u32(mask)}
  end
end

Code.require_file("../../test/libraries/support/pretrained.exs", __DIR__)

defmodule Bench.Bumblebee do
  @moduledoc "Bumblebee's own graphs, with real weights and inputs that are the same in every VM."

  alias EXLA.Test.Pretrained

  @typedoc "A function that returns one tensor, and its arguments: the weights and the inputs."
  @type workload :: {function(), list()}

  @texts [:minilm, :bert, :distilbert, :roberta, :mpnet]

  @workloads [
    {"MiniLM, 8x64 tokens", {:minilm, {8, 64}, []}},
    {"MiniLM, 1x16 tokens", {:minilm, {1, 16}, []}},
    {"BERT base, 1x128 tokens", {:bert, {1, 128}, [architecture: :base]}},
    {"ViT base, 1 image", {:vit, {1, 224, 224, 3}, []}},
    {"ResNet-50, 1 image", {:resnet, {1, 224, 224, 3}, []}},
    {"DistilBERT, 3x200 tokens", {:distilbert, {3, 200}, [architecture: :base]}},
    {"RoBERTa base, 16x24 tokens", {:roberta, {16, 24}, [architecture: :base]}},
    {"MPNet base, 1x384 tokens", {:mpnet, {1, 384}, [architecture: :base]}},
    {"SmolLM2-135M, 32 tokens after 32", {:smollm, {1, 32}, []}},
    {"SmolLM2-135M in bf16", {:smollm, {1, 32}, [type: :bf16]}}
  ]

  @spec names() :: [String.t()]
  def names, do: Enum.map(@workloads, &elem(&1, 0))

  @doc "How many tokens SmolLM2 generates."
  @spec new_tokens() :: pos_integer()
  def new_tokens, do: 32

  @doc "The model of a workload, and the shape of its input."
  @spec describe(String.t()) :: {Pretrained.name(), tuple()}
  def describe(name) do
    {^name, {model, shape, _opts}} = List.keyfind!(@workloads, name, 0)
    {model, shape}
  end

  @doc "Loads a workload. `adapt` may change what Bumblebee loaded."
  @spec workload(String.t(), (map() -> map())) :: workload()
  def workload(name, adapt \\ & &1), do: prepare(name, adapt.(load(name)))

  @doc "What Bumblebee loads for a workload, with `more` of its options."
  @spec load(String.t(), keyword()) :: map()
  def load(name, more \\ []) do
    {^name, {model, _shape, opts}} = List.keyfind!(@workloads, name, 0)
    Pretrained.load(model, opts ++ more)
  end

  @spec prepare(String.t(), map()) :: workload()
  def prepare(name, loaded) do
    {model, shape} = describe(name)
    :rand.seed(:exsss, 1)
    inputs = Nx.backend_copy(inputs(model, shape), EXLA.Backend)
    {graph(model, loaded), [loaded.params, inputs]}
  end

  @doc "Axon's own int8 quantization of what Bumblebee loaded."
  @spec quantize(map()) :: map()
  def quantize(loaded) do
    {model, params} =
      Nx.with_default_backend(EXLA.Backend, fn ->
        Axon.Quantization.quantize(loaded.model, loaded.params)
      end)

    %{loaded | model: model, params: params}
  end

  @doc "The seconds that tracing and compiling took, and a function that waits for a run's result."
  @spec compile(workload(), keyword()) :: {float(), (-> Nx.Tensor.t())}
  def compile({graph, arguments}, opts \\ []) do
    {microseconds, compiled} = :timer.tc(EXLA, :compile, [graph, arguments, opts])
    {microseconds / 1.0e6, fn -> compiled |> apply(arguments) |> Nx.backend_transfer() end}
  end

  defp graph(model, loaded) when model in @texts, do: output(loaded, :hidden_state)
  defp graph(model, loaded) when model in [:resnet, :vit], do: output(loaded, :logits)

  defp graph(:smollm, %{model: model, spec: spec}) do
    {:ok, config} = Bumblebee.load_generation_config(Pretrained.repository(:smollm))

    # With no token that ends the text, every run is as long.
    config = Bumblebee.configure(config, max_new_tokens: new_tokens(), eos_token_id: nil)
    generate = Bumblebee.Text.Generation.build_generate(model, spec, config)
    &generate.(&1, &2).token_ids
  end

  defp output(%{model: model}, key) do
    {_init, predict} = Axon.build(model)
    &Map.fetch!(predict.(&1, &2), key)
  end

  defp inputs(model, shape) when model in @texts, do: tokens(shape)
  defp inputs(:smollm, shape), do: Map.put(tokens(shape), "seed", Nx.s64([0]))

  defp inputs(model, shape) when model in [:resnet, :vit],
    do: %{"pixel_values" => random(shape, :f32, &:rand.normal/0)}

  defp tokens(shape) do
    %{
      "input_ids" => random(shape, :u32, fn -> 1000 + :rand.uniform(20_000) end),
      "attention_mask" => Nx.broadcast(Nx.u32(1), shape)
    }
  end

  defp random(shape, type, draw) do
    draw
    |> Stream.repeatedly()
    |> Enum.take(Tuple.product(shape))
    |> Nx.tensor(type: type)
    |> Nx.reshape(shape)
  end
end

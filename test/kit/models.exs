defmodule EXLA.Kit.Models do
  @moduledoc """
  Bumblebee's graphs with seeded weights: how near the device's results are to the host's, and how
  long a call takes until its result is ready. `peer.py` times the same models in PyTorch.
  """

  alias Bumblebee.{Text, Vision}

  @smollm [
    architecture: :for_causal_language_modeling,
    vocab_size: 49_152,
    hidden_size: 576,
    intermediate_size: 1536,
    num_blocks: 30,
    num_attention_heads: 9,
    num_key_value_heads: 3,
    max_positions: 8192
  ]

  # Each has its weights' type, the compiler's options, and the least cosine with the host's f32.
  @forms [
    f32: {{:f, 32}, [], 0.999999},
    tf32: {{:f, 32}, [precision: :high], 0.9999},
    bf16: {{:bf, 16}, [], 0.99}
  ]

  @doc "Prints a line for each model in each form, and returns whether all agree with the host."
  def print(client) do
    :rand.seed(:exsss, 1)
    noise = for _ <- 1..1_000_003, into: <<>>, do: <<:rand.normal(0, 4.0e-4)::float-32-native>>
    tokens = &Nx.remainder(Nx.multiply(Nx.iota(&1), 7919), 20_000)
    pixels = %{"pixel_values" => Nx.multiply(fill(noise, {32, 224, 224, 3}), 50)}
    images = [architecture: :for_image_classification, num_labels: 1000]

    Nx.with_default_backend({EXLA.Backend, client: :host}, fn ->
      for {name, module, config, inputs} <- [
            {"BERT base, 32x128", Text.Bert, [], %{"input_ids" => tokens.({32, 128})}},
            {"ResNet-50, 32 images", Vision.ResNet, images, pixels},
            {"SmolLM2-135M, 32 tokens after 32", Text.Llama, @smollm,
             %{"input_ids" => tokens.({1, 32}), "seed" => Nx.s64([0])}}
          ],
          spec = Bumblebee.configure(module, config),
          params = params(spec, noise),
          expected = EXLA.jit_apply(graph(spec, :f32), [params, inputs], client: :host),
          {form, {type, opts, least}} <- @forms do
        arguments = [Axon.MixedPrecision.cast(policy(type), params, :params), inputs]
        {found, times} = measure(graph(spec, type), arguments, [client: client] ++ opts)
        {agreement, agrees?} = compare(found, expected, form, least)
        IO.puts("#{name}, #{form}: #{times}. #{agreement}")
        agrees?
      end
    end)
    |> Enum.all?()
  end

  defp policy(type),
    do: Axon.MixedPrecision.create_policy(params: type, compute: type, output: type)

  defp graph(%Text.Llama{} = spec, type) do
    config = Bumblebee.configure(Text.GenerationConfig, max_new_tokens: 32, pad_token_id: 0)
    generate = Text.Generation.build_generate(model(spec, type), spec, config)
    &generate.(&1, &2).token_ids
  end

  defp graph(spec, type) do
    {_init, predict} = Axon.build(model(spec, type))
    key = if is_struct(spec, Text.Bert), do: :hidden_state, else: :logits
    &Map.fetch!(predict.(&1, &2), key)
  end

  defp model(spec, type), do: Bumblebee.build_model(spec, type: type)

  defp params(%module{} = spec, noise) do
    state = Axon.trace_init(Bumblebee.build_model(spec), module.input_template(spec))

    data =
      for {layer, tensors} <- state.data, into: %{} do
        {layer, Map.new(tensors, fn {name, x} -> {name, param(name, x.shape, noise)} end)}
      end

    %{state | data: data}
  end

  defp param(name, shape, _noise) when name in ~w(gamma var weight), do: Nx.broadcast(1.0, shape)
  defp param(_name, shape, noise), do: fill(noise, shape)

  defp fill(noise, shape) do
    bytes = 4 * Tuple.product(shape)

    noise
    |> :binary.copy(div(bytes, byte_size(noise)) + 2)
    |> binary_part(4 * :rand.uniform(1_000_000), bytes)
    |> Nx.from_binary(:f32, backend: {EXLA.Backend, client: :host})
    |> Nx.reshape(shape)
  end

  defp measure(graph, arguments, opts) do
    arguments = Enum.map(arguments, &Nx.backend_copy(&1, {EXLA.Backend, client: opts[:client]}))
    {compiling, compiled} = :timer.tc(EXLA, :compile, [graph, arguments, opts])
    run = fn -> tap(apply(compiled, arguments), &EXLA.DeviceBuffer.await(&1.data.buffer)) end
    times = Enum.sort(for _round <- 1..21, do: elem(:timer.tc(run), 0))

    {Nx.backend_transfer(run.(), {EXLA.Backend, client: :host}),
     "#{Float.round(Enum.at(times, 10) / 1000, 2)} ms, after #{div(compiling, 1000)} ms to compile"}
  end

  # In fewer bits a close choice of a token may go the other way, and the rest then differ too.
  defp compare(%{type: {kind, _bits}} = tokens, expected, form, _least) when kind in [:s, :u] do
    same = Nx.to_number(Nx.sum(Nx.equal(tokens, expected)))

    {"#{same} of #{Nx.size(tokens)} tokens are the host's",
     form != :f32 or same == Nx.size(tokens)}
  end

  defp compare(found, expected, _form, least) do
    [x, y] = for tensor <- [found, expected], do: Nx.flatten(Nx.as_type(tensor, :f64))

    cosine =
      Nx.to_number(Nx.dot(x, y)) /
        :math.sqrt(Nx.to_number(Nx.dot(x, x)) * Nx.to_number(Nx.dot(y, y)))

    {"Cosine with the host's: #{Float.round(cosine, 9)}", cosine >= least}
  end
end

defmodule EXLA.Libraries.BumblebeeTest do
  # A profile would have the runs of other tests take its marks.
  use EXLA.LibraryCase, async: false

  alias EXLA.Test.Pretrained

  @compile {:no_warn_undefined,
            [Bumblebee, EXLA, Bumblebee.Text, Bumblebee.Vision, Jason, Nx, Nx.Serving]}
  @moduletag :bumblebee

  test "a serving in a process embeds padded sentences as ONNX Runtime does", %{test: name} do
    %{"sentences" => sentences} = Jason.decode!(File.read!("#{__DIR__}/../fixtures/minilm.json"))
    {:ok, tokenizer} = Bumblebee.load_tokenizer(Pretrained.repository(:minilm))

    serving =
      Bumblebee.Text.text_embedding(Pretrained.load(:minilm), tokenizer,
        output_attribute: :hidden_state,
        output_pool: :mean_pooling,
        embedding_processor: :l2_norm,
        compile: [batch_size: 3, sequence_length: 16],
        defn_options: [compiler: EXLA]
      )

    start_supervised!({Nx.Serving, serving: serving, name: name})
    results = Nx.Serving.batched_run(name, Enum.map(sentences, & &1["text"]))

    embeddings = Nx.stack(Enum.map(results, & &1.embedding))
    assert_near(embeddings, Enum.map(sentences, & &1["embedding"]), 1.0e-5)
  end

  test "ResNet-50 classifies an image as in PyTorch" do
    %{"labels" => labels, "scores" => scores} = recorded(:resnet)
    {:ok, featurizer} = Bumblebee.load_featurizer(Pretrained.repository(:resnet))

    pixels =
      for row <- 0..255, column <- 0..255, channel <- 0..2, into: <<>> do
        <<row * (channel + 1) + div(column * column, 64)>>
      end

    %{predictions: predictions} =
      Pretrained.load(:resnet)
      |> Bumblebee.Vision.image_classification(featurizer, defn_options: [compiler: EXLA])
      |> Nx.Serving.run(pixels |> Nx.from_binary(:u8) |> Nx.reshape({256, 256, 3}))

    assert Enum.map(predictions, & &1.label) == labels
    assert_near(Nx.tensor(Enum.map(predictions, & &1.score)), scores, 1.0e-5)
  end

  describe "SmolLM2 continues a text as in PyTorch" do
    test "in a batch of unequal prompts" do
      %{"prompts" => prompts, "completions" => completions} = recorded(:smollm)
      outputs = Nx.Serving.run(generation(compile: [batch_size: 2, sequence_length: 16]), prompts)
      assert for(%{results: [result]} <- outputs, do: result.text) == completions
    end

    test "with much padding, and with the same samples as without" do
      %{"prompts" => [prompt | _], "completions" => [completion | _]} = recorded(:smollm)
      padded = [compile: [batch_size: 3, sequence_length: 200]]
      assert %{results: [%{text: ^completion}]} = Nx.Serving.run(generation(padded), prompt)

      [plain, with_padding] =
        for opts <- [[], padded] do
          serving = generation([stream: true] ++ opts, strategy: %{type: :multinomial_sampling})
          Enum.join(Nx.Serving.run(serving, %{text: prompt, seed: 1}))
        end

      assert plain == with_padding and plain != completion
    end

    test "as a stream" do
      %{"prompts" => [prompt | _], "completions" => [completion | _]} = recorded(:smollm)
      assert [_, _ | _] = pieces = Enum.to_list(Nx.Serving.run(generation(stream: true), prompt))
      assert Enum.join(pieces) == completion
    end
  end

  test "a profile of a running serving has its layers, and the same text", %{test: name} do
    %{"prompts" => [prompt | _], "completions" => [completion | _]} = recorded(:smollm)
    serving = generation(stream: true, compile: [batch_size: 1, sequence_length: 16])
    start_supervised!({Nx.Serving, serving: serving, name: name})

    profile = EXLA.profile(fn -> Enum.join(Nx.Serving.batched_run(name, prompt)) end)
    assert profile.result == completion

    assert %{operation: :dot} =
             Enum.find(profile.layers, &(&1.name == "decoder.blocks.29.ffn.output"))
  end

  test "debug_nans changes no text, and names the layer of a NaN in generation" do
    %{"prompts" => [prompt | _], "completions" => [completion | _]} = recorded(:smollm)
    opts = [defn_options: [compiler: EXLA, debug_nans: true]]
    assert %{results: [%{text: ^completion}]} = Nx.Serving.run(generation(opts), prompt)

    model = Pretrained.load(:smollm)

    model =
      update_in(model.params.data["decoder.blocks.7.output_norm"]["weight"], &Nx.divide(&1, 0))

    assert_raise RuntimeError,
                 ~r/^dot made a NaN.*:dense, near .*blocks.7.ffn.*first: arg1.data\["decoder.blocks.7.output_norm"\]\["weight"\] holds it/s,
                 fn -> Nx.Serving.run(generation(opts, [], model), prompt) end
  end

  defp generation(opts, settings \\ [], model \\ Pretrained.load(:smollm)) do
    {:ok, tokenizer} = Bumblebee.load_tokenizer(Pretrained.repository(:smollm))
    {:ok, config} = Bumblebee.load_generation_config(Pretrained.repository(:smollm))
    config = Bumblebee.configure(config, [max_new_tokens: 12] ++ settings)
    opts = Keyword.put_new(opts, :defn_options, compiler: EXLA)
    Bumblebee.Text.generation(model, tokenizer, config, opts)
  end
end

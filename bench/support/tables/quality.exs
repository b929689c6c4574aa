for file <- ~w(bumblebee llama runtimes table), do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Quality do
  @moduledoc "What narrow weights cost in the quality of results."

  import Bench.Table

  alias EXLA.Test.Pretrained

  @texts [
    {"Alice in Wonderland", Path.join(__DIR__, "../alice.txt")},
    {"the Apache License", Path.join(__DIR__, "../../../LICENSE")}
  ]

  @encoders [
    {"MiniLM's least cosine", :minilm},
    {"BERT's least cosine", :bert},
    {"DistilBERT's least cosine", :distilbert},
    {"RoBERTa's least cosine", :roberta},
    {"MPNet's least cosine", :mpnet}
  ]
  @classifiers [{"ViT's first choice", :vit}, {"ResNet-50's first choice", :resnet}]
  @perplexity "SmolLM2-135M's perplexity"

  # The last two are quantized models, whose tables of embeddings are rounded too.
  @forms [weights: :exact, weights: :bf16, weights: :int8, quantize: :int8, quantize: :int4]
  @least_cosine 0.995
  # In logits: the first choice is half as likely again as the second.
  @clear_lead :math.log(1.5)
  @most_rise 0.01

  @sentences_per_text 24
  @side 224
  @window 512
  @windows_per_text 4

  @spec names() :: [String.t()]
  def names, do: Enum.map(@encoders ++ @classifiers, &elem(&1, 0)) ++ [@perplexity]

  @spec print([String.t()]) :: :ok
  def print(names) do
    header([
      "Measure",
      "Exact",
      "`weights: :bf16`",
      "`weights: :int8`",
      "Quantized to int8",
      "Quantized to int4",
      "Target",
      "Met"
    ])

    for {name, model} <- @encoders, name in names, do: line(apart(fn -> cosines(name, model) end))

    for {name, model} <- @classifiers,
        name in names,
        do: line(apart(fn -> choices(name, model) end))

    if @perplexity in names, do: Enum.each(apart(&perplexities/0), &line/1)
    :ok
  end

  defp cosines(name, model) do
    sentences = Enum.flat_map(@texts, fn {_title, path} -> sentences(path) end)
    {:ok, tokenizer} = Bumblebee.load_tokenizer(Pretrained.repository(model))
    loaded = Pretrained.load(model, architecture: :base)

    [exact | narrow] =
      for form <- @forms do
        {loaded, opts} = narrow(loaded, form)

        loaded
        |> Bumblebee.Text.text_embedding(tokenizer,
          output_attribute: :hidden_state,
          output_pool: :mean_pooling,
          embedding_processor: :l2_norm,
          compile: [batch_size: length(sentences), sequence_length: 64],
          defn_options: [compiler: EXLA] ++ opts
        )
        |> Nx.Serving.run(sentences)
        |> Enum.map(&Nx.to_list(&1.embedding))
      end

    least = for embeddings <- narrow, do: Enum.min(Enum.zip_with(embeddings, exact, &dot/2))

    ["#{name} with the exact embedding, of #{length(sentences)} sentences", ""] ++
      Enum.map(least, &figure(&1, 5)) ++
      [
        "at least #{@least_cosine} but for int4",
        verdict(Enum.min(Enum.drop(least, -1)) >= @least_cosine)
      ]
  end

  defp choices(name, model) do
    {:ok, featurizer} = Bumblebee.load_featurizer(Pretrained.repository(model))
    loaded = Pretrained.load(model)
    {_init, predict} = Axon.build(loaded.model)

    inputs =
      Nx.with_default_backend(EXLA.Backend, fn ->
        Bumblebee.apply_featurizer(featurizer, pictures())
      end)

    [exact | narrow] =
      for form <- @forms do
        {%{params: params}, opts} = narrow(loaded, form)
        best = &Nx.top_k(predict.(&1, &2).logits, k: 2)
        {logits, labels} = EXLA.jit_apply(best, [params, inputs], opts)
        Enum.zip(Nx.to_list(logits), Enum.map(Nx.to_list(labels), &hd/1))
      end

    kept =
      for choices <- [exact | narrow] do
        Enum.count(Enum.zip(exact, choices), fn {{[first, second], wanted}, {_logits, found}} ->
          first - second >= @clear_lead and found == wanted
        end)
      end

    ["#{name}, on those of #{length(exact)} pictures where its lead is clear" | kept] ++
      ["all but for int4", verdict(Enum.min(Enum.drop(kept, -1)) == hd(kept))]
  end

  defp pictures do
    data = File.read!(Bench.Runtimes.model("pictures-#{@side}.rgb", "pictures.py", [@side]))

    for <<picture::binary-size(@side * @side * 3) <- data>>,
      do: picture |> Nx.from_binary(:u8) |> Nx.reshape({@side, @side, 3})
  end

  defp narrow(loaded, {:weights, form}), do: {loaded, [weights: form]}

  defp narrow(loaded, {:quantize, form}),
    do: {update_in(loaded.params, &EXLA.quantize(&1, form)), []}

  defp dot(xs, ys), do: Enum.sum(Enum.zip_with(xs, ys, &*/2))

  defp sentences(path) do
    path
    |> prose()
    |> String.split(~r/(?<=[.!?])\s+|\n/)
    |> Enum.filter(&(length(String.split(&1)) >= 5))
    |> Enum.take(@sentences_per_text)
  end

  defp perplexities do
    {:ok, tokenizer} = Bumblebee.load_tokenizer(Pretrained.repository(:smollm))
    texts = for {_title, path} <- @texts, do: windows(tokenizer, path)
    loaded = Pretrained.load(:smollm)
    {_init, predict} = Axon.build(loaded.model)

    ours =
      for form <- @forms do
        {%{params: params}, opts} = narrow(loaded, form)
        loss = EXLA.jit(&loss(predict.(&1, %{"input_ids" => &2}).logits, &2), opts)

        for windows <- texts,
            do: perplexity(for ids <- windows, do: Nx.to_number(loss.(params, Nx.u32([ids]))))
      end

    theirs = for windows <- texts, do: perplexity(Bench.Llama.losses("Q4_0", windows))

    Enum.zip_with([@texts, texts, theirs | ours], fn [{title, _path}, windows, q4, exact | narrow] ->
      {wider, [int4]} = Enum.split(narrow, -1)

      ["#{@perplexity} on #{length(windows) * @window} tokens of #{title}", figure(exact, 3)] ++
        Enum.map(narrow, &percent(&1 / exact - 1)) ++
        [
          "#{percent(@most_rise)}, and for int4 Q4_0's #{percent(q4 / exact - 1)}",
          verdict(Enum.max(wider) <= exact * (1 + @most_rise) and int4 <= q4)
        ]
    end)
  end

  defp perplexity(losses), do: :math.exp(Enum.sum(losses) / length(losses))

  # The mean negative logarithm of the probability of each token, given those before it.
  defp loss(logits, ids) do
    logits = logits[[0, 0..-2//1]]
    chosen = Nx.take_along_axis(logits, Nx.new_axis(ids[[0, 1..-1//1]], 1), axis: 1)
    logits |> Nx.logsumexp(axes: [1], keep_axes: true) |> Nx.subtract(chosen) |> Nx.mean()
  end

  defp windows(tokenizer, path) do
    Bumblebee.apply_tokenizer(tokenizer, prose(path))["input_ids"]
    |> Nx.to_flat_list()
    |> Enum.chunk_every(@window, @window, :discard)
    |> Enum.take(@windows_per_text)
  end

  # A paragraph to a line, without the first, which is the title.
  defp prose(path) do
    [_title | paragraphs] = path |> File.read!() |> String.split("\n\n", trim: true)
    Enum.map_join(paragraphs, "\n", &Enum.join(String.split(&1), " "))
  end

  defp percent(share), do: "#{if share >= 0, do: "+"}#{figure(100 * share)}%"
end

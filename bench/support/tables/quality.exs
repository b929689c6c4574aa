for file <- ~w(bumblebee table), do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Quality do
  @moduledoc "What the option `:weights` costs in the quality of results."

  import Bench.Table

  alias EXLA.Test.Pretrained

  @texts [
    {"Alice in Wonderland", Path.join(__DIR__, "../alice.txt")},
    {"the Apache License", Path.join(__DIR__, "../../../LICENSE")}
  ]

  @cosine "MiniLM's least cosine"
  @perplexity "SmolLM2-135M's perplexity"

  @weights [:exact, :bf16, :int8]
  @least_cosine 0.99
  @most_rise 0.02

  @sentences_per_text 24
  @window 512
  @windows_per_text 4

  @spec names() :: [String.t()]
  def names, do: [@cosine, @perplexity]

  @spec print([String.t()], keyword()) :: :ok
  def print(names, _opts) do
    header(["Measure", "Exact", "`weights: :bf16`", "`weights: :int8`", "Target", "Met"])
    if @cosine in names, do: line(apart(&cosines/0))
    if @perplexity in names, do: Enum.each(apart(&perplexities/0), &line/1)
    :ok
  end

  defp cosines do
    sentences = Enum.flat_map(@texts, fn {_title, path} -> sentences(path) end)
    {:ok, tokenizer} = Bumblebee.load_tokenizer(Pretrained.repository(:minilm))
    loaded = Pretrained.load(:minilm)

    [exact | narrow] =
      for weights <- @weights do
        loaded
        |> Bumblebee.Text.text_embedding(tokenizer,
          output_attribute: :hidden_state,
          output_pool: :mean_pooling,
          embedding_processor: :l2_norm,
          compile: [batch_size: length(sentences), sequence_length: 64],
          defn_options: [compiler: EXLA, weights: weights]
        )
        |> Nx.Serving.run(sentences)
        |> Enum.map(&Nx.to_list(&1.embedding))
      end

    least = for embeddings <- narrow, do: Enum.min(Enum.zip_with(embeddings, exact, &dot/2))

    ["#{@cosine} with the exact embedding, of #{length(sentences)} sentences", ""] ++
      Enum.map(least, &figure(&1, 5)) ++
      ["at least #{@least_cosine}", verdict(Enum.min(least) >= @least_cosine)]
  end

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
    %{model: model, params: params} = Pretrained.load(:smollm)
    {_init, predict} = Axon.build(model)

    by_weights =
      for weights <- @weights do
        loss = EXLA.jit(&loss(predict.(&1, %{"input_ids" => &2}).logits, &2), weights: weights)

        for windows <- texts do
          losses = for ids <- windows, do: Nx.to_number(loss.(params, Nx.u32([ids])))
          :math.exp(Enum.sum(losses) / length(losses))
        end
      end

    Enum.zip_with([@texts, texts | by_weights], fn [{title, _path}, windows, exact | narrow] ->
      ["#{@perplexity} on #{length(windows) * @window} tokens of #{title}", figure(exact, 3)] ++
        Enum.map(narrow, &"#{figure(&1, 3)} (#{percent(&1 / exact - 1)})") ++
        ["at most #{percent(@most_rise)}", verdict(Enum.max(narrow) <= exact * (1 + @most_rise))]
    end)
  end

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

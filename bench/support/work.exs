defmodule Bench.Work do
  @moduledoc """
  The least that a model must do: the arithmetic of its products and convolutions, done directly,
  and reading their weights. A table of embeddings is only looked into, and is left out.
  """

  @typedoc "The operations of a run, the bytes of its weights, and how often it reads them."
  @type t :: %{flops: pos_integer(), bytes: pos_integer(), passes: pos_integer()}

  @doc "One pass of what Bumblebee loaded over inputs of `shape`."
  @spec encoder(map(), tuple()) :: t()
  def encoder(%{spec: spec, params: params}, shape) do
    flops = 2 * elem(shape, 0) * multiply_adds(spec, elem(shape, 1))
    %{flops: flops, bytes: bytes(params, &Nx.byte_size/1), passes: 1}
  end

  @doc "`length` tokens after `prompt` of them, for each of `count` sequences, with weights of so many bits."
  @spec generation(map(), {pos_integer(), pos_integer(), pos_integer()}, number()) :: t()
  def generation(%{spec: spec, params: params}, {count, prompt, length}, bits) do
    # The last token is not read back, and only the last of the prompt needs logits.
    tokens = prompt + length - 1
    %{hidden_size: width, num_attention_heads: heads, num_key_value_heads: groups} = spec
    matrices = width * (2 * width + 2 * div(width, heads) * groups + 3 * spec.intermediate_size)
    block = tokens * matrices + tokens * (tokens + 1) * width
    flops = 2 * count * (spec.num_blocks * block + length * width * spec.vocab_size)
    %{flops: flops, bytes: bytes(params, &round(Nx.size(&1) * bits / 8)), passes: length}
  end

  # A ResNet of bottlenecks, whose stride is in the 3x3 convolution.
  defp multiply_adds(%{depths: depths, hidden_sizes: widths, embedding_size: stem} = spec, side) do
    blocks =
      for {{depth, width}, stage} <- Enum.with_index(Enum.zip(depths, widths)),
          _block <- 1..depth,
          do: {width, div(side, 4 * 2 ** stage) ** 2}

    bottlenecks =
      Enum.zip_with([{stem, div(side, 4) ** 2} | blocks], blocks, fn {from, before},
                                                                     {to, pixels} ->
        inner = div(to, 4)
        shortcut = if from == to, do: 0, else: from * to
        before * from * inner + pixels * (9 * inner * inner + inner * to + shortcut)
      end)

    div(side, 2) ** 2 * 7 * 7 * spec.num_channels * stem + Enum.sum(bottlenecks) +
      List.last(widths) * spec.num_labels
  end

  defp multiply_adds(%{patch_size: patch, hidden_size: width} = spec, side) do
    patches = div(side, patch) ** 2
    (side ** 2 * spec.num_channels + spec.num_labels) * width + transformer(spec, patches + 1)
  end

  defp multiply_adds(spec, tokens), do: transformer(spec, tokens)

  defp transformer(%{hidden_size: width} = spec, tokens),
    do: spec.num_blocks * tokens * width * (4 * width + 2 * spec.intermediate_size + 2 * tokens)

  defp bytes(params, size) do
    Enum.sum(
      for {layer, %{"kernel" => kernel}} <- params.data,
          not String.match?(layer, ~r/(token|position|type)_embedding|pooler/),
          tensor <- Nx.Defn.Composite.flatten_list([kernel]),
          do: size.(tensor)
    )
  end
end

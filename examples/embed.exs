# Prints how alike sentences are in meaning, by sentence-transformers/all-MiniLM-L6-v2.
#
#     bin/mix run examples/embed.exs "A cat sleeps." "A kitten naps." "Rates rose."
#
# The model (91 MB) is downloaded once from huggingface.co. `--model FOLDER` uses a folder that
# holds its model.safetensors and vocab.txt instead, and `--vectors` prints the embeddings.

Code.require_file("support/mini_lm.exs", __DIR__)

{opts, sentences} =
  OptionParser.parse!(System.argv(), strict: [model: :string, vectors: :boolean])

if sentences == [],
  do: Mix.raise(~s(usage: embed.exs [--model FOLDER] [--vectors] "sentence" ...))

model = Examples.MiniLM.load(opts[:model] || Examples.MiniLM.download())
embeddings = Examples.MiniLM.embed(model, sentences)

if opts[:vectors] do
  for embedding <- embeddings, do: IO.puts(Enum.join(embedding, " "))
else
  # The embeddings have unit length, so their dot product is the cosine of their angle.
  for {sentence, embedding} <- Enum.zip(sentences, embeddings) do
    row = for other <- embeddings, do: Enum.sum(Enum.zip_with(embedding, other, &*/2))
    IO.puts([Enum.map(row, &:io_lib.format("~6.2f", [&1])), "  ", sentence])
  end
end

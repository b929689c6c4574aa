defmodule Examples.WordPiece do
  @moduledoc "The tokenizer of uncased BERT models."

  @type vocabulary :: %{String.t() => non_neg_integer()}

  @spec load(Path.t()) :: vocabulary()
  def load(path),
    do: path |> File.read!() |> String.split(["\r\n", "\n"]) |> Enum.with_index() |> Map.new()

  @doc "At most `limit` token ids, with the markers of start and end."
  @spec encode(vocabulary(), String.t(), pos_integer()) :: [non_neg_integer()]
  def encode(vocabulary, text, limit) do
    pieces = text |> words() |> Enum.flat_map(&(pieces(&1, "", vocabulary) || ["[UNK]"]))
    Enum.map(["[CLS]" | Enum.take(pieces, limit - 2)] ++ ["[SEP]"], &Map.fetch!(vocabulary, &1))
  end

  # Accents and control characters go. Each punctuation mark or Han character is a word.
  defp words(text) do
    alone = ~S"\p{P}$+<=>^`|~\p{Han}"

    plain =
      text
      |> String.downcase()
      |> :unicode.characters_to_nfd_binary()
      |> String.replace(~r/[\t\n\r\p{Z}]/u, " ")
      |> String.replace(~r/[\p{Mn}\p{C}\x{FFFD}]/u, "")

    List.flatten(Regex.scan(~r/[#{alone}]|[^#{alone} ]+/u, plain))
  end

  # The longest known prefix, and so on with the rest; nil if some part is unknown.
  defp pieces("", _marker, _vocabulary), do: []

  defp pieces(word, marker, vocabulary) do
    known? = &is_map_key(vocabulary, marker <> binary_part(word, 0, &1))

    with true <- String.length(word) <= 100 || nil,
         size when size != nil <- Enum.find(byte_size(word)..1//-1, known?),
         <<piece::binary-size(^size), rest::binary>> = word,
         more when more != nil <- pieces(rest, "##", vocabulary),
         do: [marker <> piece | more]
  end
end

defmodule EXLA.Digest do
  @moduledoc false
  # SHA-256 of plain data. Digests are stored, so they must not depend on
  # `term_to_binary`, which may encode a term differently in another release of OTP.

  @spec of(term()) :: <<_::256>>
  def of(term), do: term |> spell() |> List.flatten() |> EXLA.NIF.sha256()

  defp spell(binary) when is_binary(binary), do: [<<?b, byte_size(binary)::64>>, binary]
  defp spell([head | tail]), do: ["l", spell(head) | spell(tail)]
  defp spell([]), do: ["e"]
  defp spell(term) when is_atom(term), do: ["a" | spell(Atom.to_string(term))]
  defp spell(term) when is_integer(term), do: ["i" | spell("#{term}")]
  defp spell(term) when is_float(term), do: ["f" | spell(<<term::float>>)]
  defp spell(term) when is_tuple(term), do: ["t" | spell(Tuple.to_list(term))]
  defp spell(term) when is_map(term), do: ["m" | spell(Enum.sort(Map.to_list(term)))]
  defp spell(_not_data), do: ["?"]
end

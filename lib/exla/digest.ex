defmodule EXLA.Digest do
  @moduledoc false
  # SHA-256 of plain data. Digests are stored, so they must not depend on
  # `term_to_binary`, which may encode a term differently in another release of OTP.

  @spec of(term()) :: <<_::256>>
  def of(term), do: term |> update(:crypto.hash_init(:sha256)) |> :crypto.hash_final()

  defp update(binary, state) when is_binary(binary),
    do: state |> :crypto.hash_update(<<?b, byte_size(binary)::64>>) |> :crypto.hash_update(binary)

  defp update([head | tail], state), do: update(tail, update(head, tag(state, "l")))
  defp update([], state), do: tag(state, "e")
  defp update(term, state) when is_atom(term), do: update(Atom.to_string(term), tag(state, "a"))
  defp update(term, state) when is_integer(term), do: update("#{term}", tag(state, "i"))
  defp update(term, state) when is_float(term), do: update(<<term::float>>, tag(state, "f"))
  defp update(term, state) when is_tuple(term), do: update(Tuple.to_list(term), tag(state, "t"))

  defp update(term, state) when is_map(term),
    do: term |> Map.to_list() |> Enum.sort() |> update(tag(state, "m"))

  defp update(_not_data, state), do: tag(state, "?")

  defp tag(state, letter), do: :crypto.hash_update(state, letter)
end

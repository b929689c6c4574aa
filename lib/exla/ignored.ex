defmodule EXLA.Ignored do
  @moduledoc false
  # Warnings about options that have no effect. They are no errors, since programs could once pass them.

  require Logger

  @doc "Warns of each key that is not `known`. `place` says where it stands."
  @spec unknown([term()], [atom()], String.t()) :: :ok
  def unknown(keys, known, place) do
    Enum.each(Enum.uniq(keys) -- known, fn key ->
      hint = if meant = meant(key, known), do: ". Did you mean #{inspect(meant)}?"
      Logger.warning("EXLA ignores the unknown option #{inspect(key)} #{place}#{hint}")
    end)
  end

  @doc "As `unknown/3`, where the keys may also be for another library."
  @spec misspelt([term()], [atom()], String.t()) :: :ok
  def misspelt(keys, known, place),
    do: keys |> Enum.filter(&meant(&1, known)) |> unknown(known, place)

  @spec invalid(atom(), String.t(), term()) :: :ok
  def invalid(key, expected, found) do
    Logger.warning(
      "ignoring #{inspect(key)}, expected it to be #{expected}, got: #{inspect(found, limit: 5)}"
    )
  end

  defp meant(key, known) do
    likeness = &String.jaro_distance(inspect(key), inspect(&1))
    nearest = Enum.max_by(known, likeness)
    if likeness.(nearest) >= 0.9, do: nearest
  end
end

defmodule EXLA.Ignored do
  @moduledoc false
  # Warnings about unknown options. They are no errors, since they may be meant for the `:exla` package.

  require Logger

  @doc "Makes the table of the keys that `misspelt/3` has judged, and of the warnings of `once/1`."
  @spec init() :: atom()
  def init, do: :ets.new(__MODULE__, [:public, :named_table, read_concurrency: true])

  @doc "Warns of each key that is not `known`. `place` says where it stands."
  @spec unknown([term()], [atom()], String.t()) :: :ok
  def unknown(keys, known, place) do
    Enum.each(Enum.uniq(keys) -- known, fn key ->
      hint = if meant = meant(key, known), do: ". Did you mean #{inspect(meant)}?"
      Logger.warning("EXLA ignores the unknown option #{inspect(key)} #{place}#{hint}")
    end)
  end

  @doc "As `unknown/3`, where the keys may also be for another library. Each is judged once."
  @spec misspelt([atom()], [atom()], String.t()) :: :ok
  def misspelt(keys, known, place) do
    new? = &(not :ets.member(__MODULE__, &1) and :ets.insert_new(__MODULE__, {&1}))
    keys |> Enum.filter(&(new?.(&1) and meant(&1, known))) |> unknown(known, place)
  end

  @doc "Warns of an option that has no effect, unless this VM has done so."
  @spec once(String.t()) :: :ok
  def once(message) do
    # A program's text can be built while the application is not running.
    new? = :ets.whereis(__MODULE__) == :undefined or :ets.insert_new(__MODULE__, {message})
    if new?, do: Logger.warning(message), else: :ok
  end

  defp meant(key, known) do
    likeness = &String.jaro_distance(inspect(key), inspect(&1))
    nearest = Enum.max_by(known, likeness)
    if likeness.(nearest) >= 0.9, do: nearest
  end
end

defmodule EXLA.Client.Flags do
  @moduledoc false
  # The text of `XLA_FLAGS`.

  @doc """
  The flags of the environment. Without a leading `--` the variable names a file,
  which is read here, so that what a plugin is given cannot change afterwards.
  """
  @spec from_environment() :: String.t()
  def from_environment do
    variable = System.get_env("XLA_FLAGS", "")

    with false <- inline?(variable),
         {:ok, contents} <- File.read(variable),
         true <- inline?(contents) do
      contents
    else
      _inline_or_unreadable -> variable
    end
  end

  defp inline?(text), do: String.valid?(text) and text =~ ~r/\A\s*(--|\z)/

  @doc "Each value that the flag is given, in order, and without its quotes."
  @spec values(String.t(), String.t()) :: [String.t()]
  def values(flags, name) do
    for [^name, value] <-
          Regex.scan(~r/--([\w-]+)=(?|"([^"]*)"|'([^']*)'|(\S*))/, flags, capture: :all_but_first),
        do: value
  end
end

defmodule EXLA.Passes.Layout.Composites do
  @moduledoc false
  # Puts its plain form in place of each composite that no pass has taken. It cannot be turned off.

  use EXLA.Pass, operations: [:composite]

  @impl true
  def rewrite(%{regions: [plain]}, _graph), do: EXLA.Pass.inline(plain, [])
end

defmodule EXLA.Passes.Layout.CommonValues do
  @moduledoc false
  # Computes once what a region computes several times, as each layer of a model does with its mask
  # and its positions. XLA would too, but not behind the barriers that the repairs put up.

  @behaviour EXLA.Pass

  alias EXLA.Pass.Common

  @impl true
  def run(graph, _target), do: Common.merge(graph)
end

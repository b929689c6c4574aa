defmodule EXLA.Sums do
  @moduledoc false
  # How long a running sum of f32 may be. Its error grows with its length.

  # The kernels of `native/compute` have the same limit.
  @longest_run 512

  @spec longest_run() :: pos_integer()
  def longest_run, do: @longest_run

  @doc "Whether one running sum of so many terms is too inexact."
  @spec long?(non_neg_integer()) :: boolean()
  def long?(terms), do: terms > @longest_run
end

defmodule EXLA.StableHLO.Window do
  @moduledoc false
  # The geometry that convolutions and window reductions share.

  @type t :: %{
          strides: [pos_integer()],
          padding: [{integer(), integer()}],
          base_dilations: [pos_integer()],
          window_dilations: [pos_integer()]
        }

  @spec new(non_neg_integer(), keyword()) :: t()
  def new(rank, opts) do
    ones = List.duplicate(1, rank)
    padding = List.duplicate({0, 0}, rank)
    defaults = [strides: ones, padding: padding, base_dilations: ones, window_dilations: ones]

    Map.new(Keyword.validate!(opts, defaults), fn
      {_key, list} = option when length(list) == rank ->
        option

      {key, other} ->
        raise ArgumentError, "expected #{rank} #{inspect(key)}, got: #{inspect(other)}"
    end)
  end

  @doc "How many times a window of `sizes` fits along each of `dims`."
  @spec positions(t(), [non_neg_integer()], [non_neg_integer()]) :: [non_neg_integer()]
  def positions(window, dims, sizes) do
    [dims, sizes, window.strides, window.padding, window.base_dilations, window.window_dilations]
    |> Enum.zip_with(fn [dim, size, stride, {low, high}, base_dilation, window_dilation] ->
      room = low + dilated(dim, base_dilation) + high - dilated(size, window_dilation)
      if room < 0, do: 0, else: div(room, stride) + 1
    end)
  end

  defp dilated(0, _dilation), do: 0
  defp dilated(size, dilation), do: (size - 1) * dilation + 1
end

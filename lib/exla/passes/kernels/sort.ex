defmodule EXLA.Passes.Kernels.Sort do
  @moduledoc false
  # Calls the kernels for `sort`, `argsort` and `top_k`, which work along the last axis.

  use EXLA.Pass, operations: [:composite]

  alias EXLA.StableHLO.{Elementwise, Kernels, Shaping, Value}
  alias EXLA.Typespec

  @impl true
  def rewrite(%{attributes: [{:kind, kind} | opts], operands: [x], results: [result]}, _graph)
      when kind in [:sort, :argsort, :top_k] do
    if Kernels.numbers?(x) and elem(Value.shape(x), opts[:axis]) < 2 ** 31 do
      x
      |> Kernels.widen()
      |> along_last(opts[:axis], &hd(call(kind, &1, result, opts)))
      |> Elementwise.convert(Value.type(result))
    end
  end

  def rewrite(_other, _graph), do: nil

  defp along_last(x, axis, kernel) do
    swap = Value.with_last(x, axis)
    x |> Shaping.transpose(swap) |> kernel.() |> Shaping.transpose(swap)
  end

  defp call(:sort, x, _result, opts),
    do: Kernels.call("exla_sort", [x], [x.typespec], descending: opts[:direction] == :desc)

  defp call(:argsort, x, _result, opts),
    do: Kernels.call("exla_argsort", [x], [indices(x)], descending: opts[:direction] == :desc)

  defp call(:top_k, x, result, _opts), do: Kernels.call("exla_top_k", [x], [indices(result)], [])

  defp indices(like), do: Typespec.to_type(like.typespec, {:s, 32})
end

defmodule EXLA.Fuzz.Bounds.Sums do
  @moduledoc "What docs/accuracy.md promises of the host's sums in f32, however long they are."

  import EXLA.Fuzz.Number, only: [is_narrow_float: 1]

  alias EXLA.Fuzz.{Number, Tensor}

  @equal_terms 1.0e-5
  @any_terms 4.0e-5

  # Up to here, the bound for any order of the terms is the tighter one.
  @short 80

  @doc "The error of a result, relative to the sum of its terms' sizes, or `nil` if none is promised."
  def error(name, out, args) do
    if terms = terms(name, out, args) do
      equal? = Enum.all?(Tensor.all_in(args), &uniform?/1)
      min((terms + 4) * Number.epsilon({:f, 32}), if(equal?, do: @equal_terms, else: @any_terms))
    end
  end

  @doc "Whether the promise is too tight to hold between two sums in f32, so that one must be in f64."
  def long?(name, out, args), do: (terms(name, out, args) || 0) > @short

  @doc "The operation, computed by `run` in f64 and rounded once."
  def in_f64(name, out, args, run) do
    widen = &Tensor.measure(&1, fn x, _radius -> x end)
    wide = run.(name, %{type: {:f, 64}, shape: out.shape}, Tensor.map_in(args, widen))
    Tensor.new(Enum.map(wide.values, &Number.nearest(&1, out.type)), out)
  end

  defp terms(name, %{type: type}, args) when type == {:f, 32} or is_narrow_float(type),
    do: terms(name, args)

  defp terms(_name, _out, _args), do: nil

  defp terms(:sum, [x, opts]), do: size(x, opts[:axes] || Tensor.axes(x))
  defp terms(:cumulative_sum, [x, opts]), do: size(x, [opts[:axis]])
  defp terms(:window_sum, [_x, window, _opts]), do: Tuple.product(window)
  defp terms(:dot, [x, contracted | _others]), do: size(x, contracted)
  defp terms(_name, _args), do: nil

  defp size(x, axes), do: Enum.product(for axis <- axes, do: elem(x.shape, axis))

  defp uniform?(x), do: Tensor.exact?(x) and length(Enum.dedup(x.values)) == 1
end

defmodule EXLA.Passes.Repairs.Accuracy do
  @moduledoc false
  # Replaces the plugin's functions that are more than a few ulps off somewhere. The sweep in
  # bench/accuracy finds those, and docs/accuracy.md has the bounds.

  alias EXLA.Graph
  alias EXLA.Passes.Repairs.Accuracy.{Complex, Real}
  alias EXLA.StableHLO.Value

  @real [f: 32, f: 64]
  @complex [c: 64, c: 128]

  @mends [
    {:asin, [{:bf, 16} | @real], &Real.asin/1},
    {:atanh, [f: 64], &Real.atanh/1},
    {:cbrt, @real, &Real.cbrt/1},
    {:cosh, @real, &Real.cosh/1},
    {:erf_inv, @real, &Real.erf_inv/1},
    {:erfc, @real, &Real.erfc/1},
    {:log_plus_one, [f: 64], &Real.log1p/1},
    {:sinh, @real, &Real.sinh/1},
    {:tanh, [f: 64], &Real.tanh/1},
    {:atan, @complex, &Complex.atan/1},
    {:atanh, @complex, &Complex.atanh/1},
    {:cosh, @complex, &Complex.cosh/1},
    {:cosine, @complex, &Complex.cos/1},
    {:exponential_minus_one, @complex, &Complex.expm1/1},
    {:log, [c: 128], &Complex.log/1},
    {:log_plus_one, @complex, &Complex.log1p/1},
    {:logistic, @complex, &Complex.sigmoid/1},
    {:sine, @complex, &Complex.sin/1},
    {:sinh, @complex, &Complex.sinh/1},
    {:tan, @complex, &Complex.tan/1},
    {:tanh, @complex, &Complex.tanh/1}
  ]

  use EXLA.Pass, operations: [:power | Enum.uniq(for {name, _types, _mend} <- @mends, do: name)]

  # The plugin has no complex cube root, so that is written as a power.
  @impl true
  def rewrite(%{name: :power, operands: [z, exponent]}, graph) do
    cond do
      Value.type(z) not in @complex -> nil
      Graph.splat(graph, exponent) == {1 / 3, 0} -> Complex.cbrt(z)
      true -> Complex.power(z, exponent)
    end
  end

  def rewrite(%{name: name, operands: [x]}, _graph) do
    Enum.find_value(@mends, fn {mended, types, mend} ->
      mended == name and Value.type(x) in types and mend.(x)
    end)
  end
end

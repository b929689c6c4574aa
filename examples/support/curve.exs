defmodule Examples.Curve do
  @moduledoc "A parabola, and its least-squares fit."

  import Nx.Defn

  @spec at(Nx.Tensor.t(), Nx.Tensor.t()) :: Nx.Tensor.t()
  defn at(coefficients, x) do
    coefficients[0] + coefficients[1] * x + coefficients[2] * x ** 2
  end

  @spec fit(Nx.Tensor.t(), Nx.Tensor.t()) :: Nx.Tensor.t()
  defn fit(x, y) do
    {coefficients, _data} =
      while {coefficients = Nx.broadcast(0.0, {3}), {x, y}}, _step <- 1..2000 do
        slope = grad(coefficients, &Nx.mean((at(&1, x) - y) ** 2))
        {coefficients - 0.1 * slope, {x, y}}
      end

    coefficients
  end
end

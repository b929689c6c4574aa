# Fits a curve by gradient descent, with EXLA as the compiler and the backend of Nx.
#
#     bin/mix run examples/nx.exs

unless Code.ensure_loaded?(EXLA.Backend) do
  IO.puts(:stderr, "This example needs Nx: install Hex, or put Nx on the code path with ERL_LIBS")
  System.halt(1)
end

Code.require_file("support/curve.exs", __DIR__)

Nx.default_backend(EXLA.Backend)
Nx.Defn.default_options(compiler: EXLA)

# These operations run eagerly, one by one.
x = Nx.linspace(-1, 1, n: 1000)
{noise, _key} = Nx.Random.normal(Nx.Random.key(42), 0, 0.05, shape: {1000})
y = Nx.add(Examples.Curve.at(Nx.tensor([0.5, -2.0, 3.0]), x), noise)

# This is one program, its loop and its gradient included.
fitted = for c <- Nx.to_list(Examples.Curve.fit(x, y)), do: Float.round(c, 2)
IO.puts("fitted coefficients: #{inspect(fitted)}")

# Nx's own doctests, on the backend. They compare floats digit for digit, so the functions
# listed here are left out of them, and have their examples checked within a tolerance instead.
approximated = "XLA approximates the function differently from the C library"
reordered = "the binary backend rounds once, from f64, and XLA rounds at each step"

inexact = %{
  Nx => [
    {approximated,
     Enum.map(~w(exp expm1 log log1p sigmoid sin cos tan sinh cosh tanh)a, &{&1, 1}) ++
       Enum.map(~w(asin acos atan asinh acosh atanh rsqrt cbrt erf erfc)a, &{&1, 1}) ++
       [logsumexp: 2]},
    {"the binary backend has only the digits of f32", [erf_inv: 1]},
    {"it is deprecated, so its doctests compile with a warning", [reflect: 2]}
  ],
  Nx.LinAlg => [
    {reordered,
     [cholesky: 1, determinant: 1, eigh: 2, invert: 1, least_squares: 3, lu: 1, matrix_power: 2] ++
       [norm: 2, pinv: 2, qr: 2, solve: 2, svd: 2, triangular_solve: 3]}
  ],
  Nx.Random => [{approximated, [normal: 4, multivariate_normal: 4, gumbel: 2]}]
}

# A compiled program cannot raise, so a singular matrix gives NaN. See backend_test.exs.
impossible = ["can't solve for singular matrix"]

for {module, groups} <- inexact, {path, direct?} <- [{Direct, true}, {Compiled, false}] do
  defmodule Module.concat([EXLA.Doctest, path, module]) do
    # The setting is the whole VM's.
    use ExUnit.Case, async: direct?

    @moduletag direct: direct?
    if direct?, do: @moduletag(:host)

    setup context do
      Nx.default_backend(EXLA.Backend)
      Application.put_env(:exla, :direct, context.direct)
      on_exit(fn -> Application.delete_env(:exla, :direct) end)
    end

    # The direct path calls the C library too.
    groups =
      if direct? and module == Nx, do: List.keydelete(groups, approximated, 0), else: groups

    # A GPU has an `atan2` of its own.
    groups =
      if module == Nx and EXLA.Test.Target.name() == :cuda,
        do: [{approximated, [atan2: 2, phase: 1]} | groups],
        else: groups

    doctest module, except: Enum.flat_map(groups, &elem(&1, 1))

    for {reason, functions} <- groups, {name, arity} <- functions do
      test "#{name}/#{arity}, within a tolerance: #{reason}" do
        EXLA.Test.Examples.check(
          unquote(module),
          {unquote(name), unquote(arity)},
          unquote(impossible)
        )
      end
    end
  end
end

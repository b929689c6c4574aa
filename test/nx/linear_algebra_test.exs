defmodule EXLA.NxLinearAlgebraTest do
  use EXLA.NxCase, async: true

  alias Nx.LinAlg

  # Jitted, and one operation at a time.
  defp assert_both(fun, args, expected) do
    eager = Enum.map(args, &Nx.backend_copy(&1, EXLA.Backend))

    for result <- [EXLA.jit_apply(fun, args), apply(fun, eager)] do
      found = Enum.map(numbers(result), &abs/1)
      assert length(found) == length(expected)

      assert Enum.reject(Enum.zip(found, expected), fn {x, y} -> abs(x - y) <= 1.0e-4 * y end) ==
               []
    end
  end

  test "eigh and qr keep small numbers, unless :eps is given" do
    a = Nx.f32([[3.0e-5, 1.0e-5], [1.0e-5, 3.0e-5]])
    assert_both(&elem(LinAlg.eigh(&1), 0), [a], [4.0e-5, 2.0e-5])
    assert_both(&elem(LinAlg.eigh(&1, eps: 3.0e-5), 0), [a], [4.0e-5, 0])
    b = Nx.f32([[3.0e-11, 1.0e-11], [4.0e-11, 2.0e-11]])
    assert_both(&elem(LinAlg.qr(&1), 1), [b], [5.0e-11, 2.2e-11, 0, 4.0e-12])
  end

  test "the pseudo-inverse of ones" do
    for shape <- [{200, 200}, {10_000, 4}],
        do:
          assert_both(&LinAlg.pinv/1, [Nx.broadcast(1.0, shape)], List.duplicate(2.5e-5, 40_000))
  end

  test "a regression on an intercept and one-hot columns has the solution of least norm" do
    for type <- [:f32, :f64] do
      classes = for row <- 1..30_000, do: rem(row, 3)

      a =
        Nx.tensor(for(c <- classes, do: [1 | for(j <- 0..2, do: if(c == j, do: 1, else: 0))]),
          type: type
        )

      b = Nx.tensor(Enum.map(classes, &(4 * &1 + 4)), type: type)
      assert_both(&LinAlg.least_squares/2, [a, b], [6, 2, 2, 6])
    end
  end

  test "what is built on singular values sees the small ones" do
    diagonal = [1.0e6 | List.duplicate(1, 7)]
    a = Nx.make_diagonal(Nx.f32(diagonal))
    assert_both(&elem(LinAlg.svd(&1), 1), [a], diagonal)
    assert_both(&Nx.take_diagonal(LinAlg.pinv(&1)), [a], Enum.map(diagonal, &(1 / &1)))
    assert_both(&LinAlg.norm(&1, ord: -2), [a], [1])
    assert_both(&LinAlg.matrix_rank/1, [a], [8])
    assert_both(&LinAlg.matrix_rank/1, [Nx.broadcast(0.1, {50, 50})], [1])
  end
end

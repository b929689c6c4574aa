defmodule EXLA.LoweringTest do
  use EXLA.NxCase, async: true

  defn choose(x, which) do
    shared = Nx.exp(x)

    cond do
      which == 0 -> {shared + 1, x}
      which == 1 -> {shared * 2, if(Nx.sum(x) > 0, do: shared, else: -x)}
      true -> {x, shared}
    end
  end

  defn(guarded(n), do: if(n > 0, do: while(n, n != 0, do: n - 1), else: n))

  defn nested(x) do
    {_, total} =
      while {x, total = 0.0}, i <- 0..2 do
        {_, total} =
          while {k = i, total}, k < 4 do
            {k + 1,
             if(rem(k, 2) == 0, do: total + Nx.sum(Nx.tensor([1.0, 2.0])), else: total * 2)}
          end

        {x, total + Nx.reduce(x, 0.0, fn a, b -> a + b + Nx.sum(Nx.iota({2})) - 1 end)}
      end

    total
  end

  defn(nibbles(x),
    do: elem(while({i = 0, x}, i < 3, do: {i + 1, if(i > 0, do: x + x, else: x)}), 1)
  )

  defn loss(w, x, opts) do
    {_, y} = while({w, y = x}, _ <- 0..1, [unroll: opts[:unroll]], do: {w, Nx.tanh(Nx.dot(w, y))})
    if(Nx.sum(y) > 0, do: Nx.sum(Nx.cumulative_sum(y) ** 2), else: Nx.reduce_max(Nx.sort(y)))
  end

  test "cond" do
    for which <- 0..2,
        x <- [Nx.tensor([1.0, 2.0]), Nx.tensor([-1.0, 0.5])],
        do: assert_as_evaluated(&choose/2, [x, which])
  end

  test "a branch that is not taken is not computed" do
    assert Nx.to_number(EXLA.jit_apply(&guarded/1, [Nx.s64(-1)])) == -1
  end

  test "loops and branches nest, on any type" do
    assert_as_evaluated(&nested/1, [Nx.tensor([0.5, 0.25])])
    assert numbers(EXLA.jit_apply(&nibbles/1, [Nx.tensor([1, -3], type: :s4)])) == [4, 4]
  end

  test "gradients" do
    for x <- [Nx.tensor([1.0, 0.5]), Nx.tensor([-1.0, -0.5])] do
      gradient = fn unroll ->
        &Nx.Defn.value_and_grad(&1, fn w -> loss(w, &2, unroll: unroll) end)
      end

      args = [Nx.tensor([[0.5, 0.1], [0.2, 0.3]]), x]
      # The gradient of a loop is wrong in the evaluator of Nx 0.13.
      assert_as_evaluated(gradient.(false), args, reference: gradient.(true))
    end
  end

  test "vectorised tensors" do
    x = Nx.vectorize(Nx.tensor([[1.0, 2.0], [-3.0, 1.0]]), :rows)
    assert_as_evaluated(&choose/2, [x, Nx.vectorize(Nx.tensor([1, 0]), :rows)])
    assert_as_evaluated(&guarded/1, [Nx.vectorize(Nx.tensor([2, 3]), :n)])
  end

  test "containers, batches and results that are not computed" do
    fun = fn %{a: {x, y}} -> %{same: {x, x}, sum: Nx.add(x, y), constant: 1.5, none: {}} end
    assert_as_evaluated(fun, [%{a: {Nx.tensor([1, 2], names: [:n]), 3}}])

    assert_as_evaluated(&Nx.sum(&1, axes: [1]), [
      Nx.Batch.pad(Nx.Batch.stack([Nx.iota({2}), Nx.iota({2})]), 1)
    ])

    assert EXLA.jit_apply(fn -> {} end, []) == {}
  end

  test "random numbers" do
    draw = &{Nx.Random.uniform(&1, shape: {3}), Nx.Random.shuffle(&1, Nx.iota({9}))}
    assert_as_evaluated(draw, [Nx.Random.key(7)])
  end

  test "a cast to a narrow float and back rounds" do
    assert Nx.to_number(EXLA.jit_apply(&Nx.as_type(Nx.as_type(&1, :bf16), :f32), [1.001])) == 1.0
  end

  test "a hook with no function compiles to nothing" do
    hooked = fn x -> x |> hook(:unused) |> Nx.negate() end

    assert EXLA.to_mlir_module(hooked, [1.0]).mlir_module ==
             EXLA.to_mlir_module(&Nx.negate/1, [1.0]).mlir_module
  end

  test "a large constant is written in hexadecimal" do
    weights = Nx.iota({100_000}, type: :f32)

    assert byte_size(EXLA.to_mlir_module(&Nx.add(&1, weights), [1.0]).mlir_module) in 800_000..801_000
  end

  test "a function may capture an expression with 2^60 paths" do
    doubling = &Enum.reduce(1..60, &1, fn _, x -> Nx.add(x, x) end)
    expression = Nx.Defn.debug_expr(doubling).(1.0)
    captured = fn _x -> expression end
    assert Nx.to_number(EXLA.jit_apply(captured, [1.0])) == 2.0 ** 60
    refute EXLA.cached?(captured, [1.0])
  end

  test "the work is linear in the size of the graph" do
    work = fn count ->
      chain =
        &Enum.reduce(1..count, &1, fn _, x ->
          Nx.Defn.Expr.cond([{Nx.greater(x, 0), Nx.sin(x)}], Nx.add(x, x))
        end)

      {:reductions, before} = Process.info(self(), :reductions)
      size = byte_size(EXLA.to_mlir_module(chain, [1.0]).mlir_module)
      {elem(Process.info(self(), :reductions), 1) - before, size}
    end

    # Garbage collections count as reductions, by no fixed amount, so the heap is made to need none.
    # Another test can still force one on every process, so the least of three tries counts.
    Process.flag(:min_heap_size, 50_000_000)
    Process.flag(:min_bin_vheap_size, 50_000_000)
    least = &Enum.min(for _try <- 1..3, :erlang.garbage_collect(), do: work.(&1))
    {{small_work, small_size}, {large_work, large_size}} = {least.(500), least.(5000)}
    assert large_work < 12 * small_work
    assert large_size < 11 * small_size
  end

  describe "a block" do
    defmodule Product do
      defstruct [:answer]

      defimpl EXLA.CustomCall do
        def call(%{answer: answer}, %Nx.Tensor{shape: {2, 2}}, [_, _], %EXLA.Client{}), do: answer
      end
    end

    defp product(answer) do
      &Nx.block(%Product{answer: answer}, [&1, &1], Nx.template({2, 2}, :f32), fn _, x, _ ->
        Nx.as_type(x, :f32)
      end)
    end

    @tag :host
    test "can be a custom call, compiled or eager" do
      spec = %EXLA.CustomCall.Spec{
        call_target_name: "exla_matmul",
        attributes: [
          {"lhs_batch", "array<i64>"},
          {"rhs_batch", "array<i64>"},
          {"lhs_contract", "array<i64: 1>"},
          {"rhs_contract", "array<i64: 0>"}
        ],
        operand_element_types: [:f32, {:f, 32}],
        mlir_attributes: [{"has_side_effect", "true"}]
      }

      x = device([[1, 2], [3, 4]])

      for call <- [product({:ok, spec}), EXLA.jit(product({:ok, spec}))],
          do: assert(numbers(call.(x)) == [7, 10, 15, 22])

      assert EXLA.to_mlir_module(product({:ok, spec}), [x]).mlir_module =~
               "has_side_effect = true"
    end

    test "is otherwise its default function" do
      assert numbers(EXLA.jit_apply(product(:skip), [Nx.iota({2, 2})])) == [0, 1, 2, 3]

      assert_raise ArgumentError, ~r/to return :skip or/, fn ->
        EXLA.jit_apply(product(:what), [Nx.iota({2, 2})])
      end
    end
  end
end

defmodule EXLA.NxDirectTest do
  # Not async: the configuration is the whole VM's.
  use EXLA.NxCase

  setup do
    Nx.default_backend(EXLA.Backend)
    on_exit(fn -> Application.delete_env(:exla, :direct) end)
  end

  defp compiled(fun) do
    Application.put_env(:exla, :direct, false)
    tap(compilations(fun), fn _ -> Application.delete_env(:exla, :direct) end)
  end

  defp everyday do
    x = Nx.iota({3, 11}, names: [:row, :column]) |> Nx.multiply(7) |> Nx.remainder(5)

    [
      Nx.mean(x, axes: [:row]),
      Nx.take(x, Nx.tensor([2, 0]), axis: :column),
      Nx.take_along_axis(x, Nx.argsort(x, axis: 1), axis: 1),
      Nx.cumulative_sum(x, axis: 1, reverse: true),
      Nx.dot(x, [1], Nx.iota({2, 11}, type: :f32), [1]),
      Nx.logical_not(x),
      Nx.all_close(x, Nx.add(x, 1.0e-9)),
      x |> Nx.vectorize(:rows) |> Nx.cumulative_max()
      | Tuple.to_list(Nx.top_k(x, k: 4))
    ]
  end

  @tag :host
  test "everyday operations compile nothing, and give the tensors that compiled ones do" do
    assert {direct, []} = compilations(&everyday/0)
    assert {expected, [_ | _]} = compiled(&everyday/0)
    assert Enum.map(direct, &Nx.backend_copy/1) == Enum.map(expected, &Nx.backend_copy/1)
  end

  @tag :host
  test "random numbers compile nothing" do
    draw = fn -> elem(Nx.Random.normal(Nx.Random.key(42), shape: {3, 17}), 0) end
    assert {numbers, []} = compilations(draw)
    assert Nx.to_number(Nx.all_close(numbers, elem(compiled(draw), 0))) == 1
  end

  test "a long join compiles little on either path" do
    parts = for n <- 1..2000, do: Nx.tensor([n, -n])
    expected = Enum.flat_map(1..2000, &[&1, -&1])

    for join <- [&Nx.stack/1, &Nx.concatenate/1], count <- [&compilations/1, &compiled/1] do
      {joined, events} = count.(fn -> join.(parts) end)
      assert Nx.to_flat_list(joined) == expected and length(events) <= 3
    end

    {columns, [%{key: operation} | _]} =
      compiled(fn -> Nx.stack(parts ++ [Nx.tensor([0.5, 0.5])], axis: 1) end)

    assert Function.info(operation, :module) == {:module, EXLA.Backend}
    assert Nx.to_list(columns[1]) == Enum.map(1..2000, &(-&1 / 1)) ++ [0.5]
  end

  @tag :host
  test "a small exponent of a large tensor is a constant of its program" do
    x = Nx.add(Nx.iota({101, 103}, type: :f32), 0.1)
    square = Nx.multiply(x, x)

    for {exponent, product} <- [
          {2, square},
          {Nx.f32(3), Nx.multiply(square, x)},
          {-1, Nx.divide(1, x)}
        ] do
      assert {power, [_own_program]} = compilations(fn -> Nx.pow(x, exponent) end)
      assert Nx.to_binary(power) == Nx.to_binary(product)
    end

    assert {_powers, [_shared]} =
             compilations(fn -> for n <- [0.5, 2.5, 7.0], do: Nx.pow(x, n) end)
  end

  test "compiled offsets cause no recompilation" do
    {sum, events} =
      compiled(fn ->
        t = Nx.iota({300})
        Enum.reduce(0..299, Nx.tensor(0), &Nx.add(&2, t[&1]))
      end)

    assert Nx.to_number(sum) == 44850
    assert length(events) <= 5

    {filled, events} =
      compiled(fn -> Enum.reduce(0..8, Nx.iota({9}), &Nx.put_slice(&2, [&1], Nx.tensor([7]))) end)

    assert Enum.uniq(Nx.to_list(filled)) == [7]
    assert length(events) <= 2
  end

  @tag :devices
  test "a block stays on its device, also while a function is being traced" do
    x = device([0, 2], client: :two_devices, device_id: 1)
    negation = fn -> Nx.logical_not(x) end
    assert location(negation.()) == {:two_devices, 1}

    assert Nx.to_list(
             EXLA.jit_apply(&Nx.add(&1, Nx.backend_copy(negation.(), Nx.BinaryBackend)), [10])
           ) == [11, 10]
  end

  test "a float saturates directly too" do
    assert Nx.to_list(Nx.as_type(Nx.tensor([256.0, 300.0, -1.0]), :u8)) == [255, 255, 0]
    assert Nx.to_list(Nx.as_type(Nx.tensor([300.0, -300.0]), :s8)) == [127, -128]
  end

  test "a bad setting is named" do
    x = Nx.tensor([1])
    Application.put_env(:exla, :direct, :off)

    assert_raise ArgumentError, "expected :direct to be a boolean, got: :off", fn ->
      Nx.negate(x)
    end
  end
end

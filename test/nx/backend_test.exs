defmodule EXLA.BackendTest do
  use EXLA.NxCase, async: true

  doctest EXLA.Backend

  setup do
    Nx.default_backend(EXLA.Backend)
    :ok
  end

  test "offsets cause no recompilation" do
    {sum, events} =
      compilations(fn ->
        t = Nx.iota({300})
        Enum.reduce(0..299, Nx.tensor(0), &Nx.add(&2, t[&1]))
      end)

    assert Nx.to_number(sum) == 44850
    assert length(events) <= 5

    {filled, events} =
      compilations(fn ->
        Enum.reduce(0..8, Nx.iota({9}), &Nx.put_slice(&2, [&1], Nx.tensor([7])))
      end)

    assert Enum.uniq(Nx.to_list(filled)) == [7]
    assert length(events) <= 2
  end

  test "an operation that holds a function is traced once" do
    run = fn -> {Nx.cumulative_sum(Nx.iota({13})), Nx.reduce(Nx.iota({13}), 1, &Nx.add/2)} end
    run.()
    assert {{_, sum}, []} = compilations(run)
    assert Nx.to_number(sum) == 79
  end

  test "indices out of range are clamped" do
    assert Nx.to_list(Nx.take(Nx.tensor([10, 20, 30]), Nx.tensor([-1, 7]))) == [10, 30]
    assert Nx.to_list(Nx.gather(Nx.tensor([10, 20, 30]), Nx.tensor([[-1], [7]]))) == [10, 30]
  end

  test "argsort of equal elements keeps their order" do
    for opts <- [[], [stable: true]] do
      assert Nx.to_list(Nx.argsort(Nx.broadcast(1.0, {257}), opts)) == Enum.to_list(0..256)
    end
  end

  test "a singular system gives no numbers, where the binary backend raises" do
    x = Nx.LinAlg.triangular_solve(Nx.tensor([[0.0, 0.0], [1.0, 1.0]]), Nx.tensor([4.0, 2.0]))
    assert Enum.map(Nx.to_list(x), &is_number/1) == [false, false]
  end

  test "joining large tensors stays on the device" do
    x = Nx.iota({1_000_000}, backend: {EXLA.Backend, client: :two_devices, device_id: 1})

    for join <- [&Nx.concatenate/1, &Nx.stack/1] do
      assert {joined, [%{key: operation}]} = compilations(fn -> join.([x, x]) end)
      assert Function.info(operation, :module) == {:module, EXLA.Backend}

      assert {location(joined), Nx.to_number(Nx.flatten(joined)[1_000_007])} ==
               {{:two_devices, 1}, 7}
    end
  end

  test "an operation runs where its tensors are" do
    {near, far} = {device([1, 2]), device([10, 20], client: :two_devices, device_id: 1)}
    binary = Nx.tensor([100, 100], backend: Nx.BinaryBackend)

    for sum <- [near |> Nx.add(far) |> Nx.add(binary), Nx.add(binary, Nx.add(far, near))] do
      assert {location(sum), Nx.to_list(sum)} == {{:two_devices, 1}, [111, 122]}
    end
  end

  test "operations work while a function is being traced" do
    outside = device([1, 2])

    constant = fn ->
      outside |> Nx.add(outside) |> Nx.cumulative_sum() |> Nx.backend_copy(Nx.BinaryBackend)
    end

    assert Nx.to_list(EXLA.jit_apply(&Nx.add(&1, constant.()), [10])) == [12, 16]
  end

  test "a transfer frees its source, unless it goes nowhere; a copy does not" do
    x = device([1, 2])
    assert Nx.backend_transfer(x, EXLA.Backend).data.buffer == x.data.buffer
    assert Nx.backend_copy(x, EXLA.Backend).data.buffer != x.data.buffer
    moved = Nx.backend_transfer(x, {EXLA.Backend, client: :other_host})
    assert {location(moved), Nx.backend_deallocate(x)} == {{:other_host, 0}, :already_deallocated}
    assert Nx.backend_transfer(moved) == Nx.tensor([1, 2], backend: Nx.BinaryBackend)
    assert inspect(moved) =~ ~r/s32\[2\]\s+Deallocated\s+>/
  end

  test "batches repeat or discard what is left over" do
    batches =
      &Enum.map(Nx.to_batched(Nx.iota({5}), 2, leftover: &1), fn batch -> Nx.to_list(batch) end)

    assert batches.(:repeat) == [[0, 1], [2, 3], [4, 0]]
    assert batches.(:discard) == [[0, 1], [2, 3]]
  end

  test "shows where a tensor is, by default" do
    code = "IO.inspect(Nx.tensor([1, 2], backend: EXLA.Backend))"
    assert {output, 0} = EXLA.Case.in_new_vm(code)
    assert output =~ ~r/s32\[2\]\n  EXLA.Backend<host:0, [\d.]+>\n  \[1, 2\]/
  end

  test "refuses unknown options and places" do
    for opts <- [[device: 0], [device_id: 99], [client: :nope]] do
      assert_raise ArgumentError, fn -> Nx.backend_copy(1, {EXLA.Backend, opts}) end
    end
  end
end

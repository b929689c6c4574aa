defmodule EXLA.BackendTest do
  use EXLA.NxCase, async: true

  doctest EXLA.Backend

  setup do
    Nx.default_backend(EXLA.Backend)
    :ok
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

  @tag :devices
  test "joining large tensors stays on the device" do
    x = Nx.iota({1_000_000}, backend: {EXLA.Backend, client: :two_devices, device_id: 1})

    for join <- [&Nx.concatenate/1, &Nx.stack/1] do
      id = make_ref()
      :telemetry.attach(id, [:exla, :transfer], &EXLA.NxCase.forward/4, {self(), id})
      joined = join.([x, x])
      :telemetry.detach(id)
      refute_received {^id, _transfer}

      assert {location(joined), Nx.to_number(Nx.flatten(joined)[1_000_007])} ==
               {{:two_devices, 1}, 7}
    end
  end

  @tag :devices
  test "joining gathers from any device, also without :automatic_transfers" do
    %{name: pinned} = EXLA.Case.private_client(device_count: 2, automatic_transfers: false)
    %{name: other} = EXLA.Case.private_client(automatic_transfers: false)
    [first, second, third] = places = [{pinned, 0}, {pinned, 1}, {other, 0}]

    [a, b, c] =
      for {{name, id}, n} <- Enum.with_index(places), do: device([n], client: name, device_id: id)

    {near, binary} = {device([3.0]), Nx.tensor([4], backend: Nx.BinaryBackend)}
    free = device([5], client: :two_devices, device_id: 1)

    for join <- [&Nx.concatenate/1, &Nx.stack/1, &Nx.stack(&1, axis: 1)],
        {tensors, place} <- [
          {[a, b], second},
          {[b, a], first},
          {[b, a, c], third},
          {[binary, a, b, near], second},
          {[free, a], first},
          {[free, near], {:two_devices, 1}}
        ] do
      joined = join.(tensors)
      assert {location(joined), numbers(joined)} == {place, Enum.flat_map(tensors, &numbers/1)}
    end

    assert numbers(Nx.concatenate([Nx.vectorize(Nx.new_axis(a, 0), :v), b])) == [0, 1]

    assert numbers(EXLA.jit_apply(& &1, [Nx.Batch.stack([a, b])], client: pinned, device_id: 1)) ==
             [0, 1]

    assert_raise ArgumentError, ~r/does not have :automatic_transfers/, fn -> Nx.add(a, b) end
  end

  @tag :devices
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

    assert_raise ArgumentError, ~r/:leftover to be :repeat or :discard, got: :pad/, fn ->
      batches.(:pad)
    end

    assert_raise ArgumentError, ~r/:shuffle/, fn ->
      EXLA.Backend.to_batched(Nx.template({2}, :s32), Nx.iota({5}), shuffle: true)
    end
  end

  test "shows where a tensor is, by default" do
    code = "IO.inspect(Nx.tensor([1, 2], backend: EXLA.Backend))"
    assert {output, 0} = EXLA.Case.in_new_vm(code)

    assert output =~
             ~r/s32\[2\]\n  EXLA.Backend<#{EXLA.Client.default_name()}:0, [\d.]+>\n  \[1, 2\]/
  end

  test "refuses unknown options and places" do
    for opts <- [[device: 0], [device_id: 99], [client: :nope]] do
      assert_raise ArgumentError, fn -> Nx.backend_copy(1, {EXLA.Backend, opts}) end
    end
  end
end

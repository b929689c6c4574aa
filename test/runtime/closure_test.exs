defmodule EXLA.ClosureTest do
  use EXLA.Case, async: true

  alias EXLA.{Captured, Closure}

  defp holding(term), do: fn -> %{deep: [{:inside, fn -> term end}]} end
  defp key(term), do: elem(Closure.key(holding(term)), 0)

  test "a key stands for large data without holding it, and tells any two apart" do
    [one, two] = for byte <- 1..2, do: :binary.copy(<<byte>>, 1_000_000)
    assert {key, [^one]} = Closure.key(holding(one))
    assert :erlang.external_size(key) < 1000
    assert key(one) == key

    <<_::1, shifted::binary-size(999_999), _::7>> = one
    <<_::1, other::binary-size(999_999), _::7>> = two
    parts = [binary_part(one, 0, 5000), binary_part(one, 0, 5001), binary_part(one, 1, 5000)]
    all = [one, two, shifted, other, {one, 1}, {one, 2}] ++ parts
    assert length(Enum.uniq_by(all, &key/1)) == length(all)
  end

  test "a large expression has no key, however much else comes before it" do
    node = &%{__struct__: Nx.Defn.Expr, args: [&1, &1]}
    doubling = &Enum.reduce(1..&1, 0, fn _, below -> node.(below) end)
    assert Closure.key(holding([Enum.to_list(1..50_000), doubling.(60)])) == nil
    assert {_key, []} = Closure.key(holding(doubling.(3)))
  end

  test "large data is placed once, and gives way when memory runs out" do
    client = stopped_on_exit(private_client(memory_limit: 100_000))
    captured = BinaryBuffer.from_binary(:binary.copy(<<1>>, 60_000), u8({60_000}))

    ref = fn ->
      Task.await(Task.async(fn -> inspect(hd(Captured.inputs([captured], {client, 0})).ref) end))
    end

    assert ref.() == ref.()
    assert Client.get_memory_statistics(client).allocated == 60_000
    assert %DeviceBuffer{} = place_bytes(:binary.copy(<<2>>, 60_000), client)
  end
end

defmodule EXLA.NxQuantizeTest do
  use EXLA.NxCase, async: true

  import EXLA.Case, only: [private_client: 0]

  alias EXLA.Client

  @shape {320, 256}

  defp matrix(seed, opts \\ []) do
    backend = {EXLA.Backend, Keyword.take(opts, [:client])}
    waves = Nx.sin(Nx.multiply(Nx.iota(opts[:shape] || @shape, type: :f32), seed))
    waves |> Nx.as_type(opts[:type] || :f32) |> Nx.backend_copy(backend)
  end

  defp plain(tensor), do: Nx.backend_copy(tensor, Nx.BinaryBackend)
  defp quantized?(tensor), do: match?(%EXLA.Backend{buffer: %EXLA.Quantized{}}, tensor.data)

  defp error(found, wanted) do
    norm =
      &(&1
        |> Nx.as_type(:f32)
        |> Nx.backend_copy(EXLA.Backend)
        |> Nx.LinAlg.norm()
        |> Nx.to_number())

    norm.(Nx.subtract(found, wanted)) / norm.(wanted)
  end

  test "only large finite matrices of floats are quantized, and all keep their templates" do
    large = [
      f32: matrix(1),
      bf16: matrix(2, type: :bf16),
      binary: Nx.rename(plain(matrix(3)), [:i, :o])
    ]

    others = [
      small: matrix(1, shape: {255, 256}),
      f64: matrix(1, type: :f64),
      infinite: Nx.divide(matrix(1), 0),
      stack: Nx.new_axis(matrix(1), 0),
      number: 3
    ]

    params = {Map.new(large), %{"nested" => Map.new(others)}}
    {narrow, %{"nested" => kept}} = quantized = EXLA.quantize(params, :int4)
    assert kept == Map.new(others)
    assert Enum.all?(Map.values(narrow), &quantized?/1)
    assert Nx.to_template(quantized) == Nx.to_template(params)
    assert EXLA.quantize(quantized, :int4) == quantized
  end

  test "the statistics count only the narrow form, which runs neither widen nor copy" do
    for {format, bits} <- [int8: 8.2, int4: 4.7] do
      client = private_client()
      original = matrix(1, client: client.name)
      weights = EXLA.quantize(original, format)
      Nx.backend_deallocate(original)
      product = EXLA.jit(&Nx.dot/2, client: client.name)
      for _run <- 1..3, do: Nx.backend_deallocate(product.(Nx.broadcast(1.0, {2, 320}), weights))

      assert %{allocated: bytes, packed: 0} = Client.get_memory_statistics(client)
      assert bytes <= bits / 8 * Nx.size(weights)
      assert Nx.backend_deallocate(weights) == :ok
      assert inspect(weights) =~ "Deallocated"
    end
  end

  test "equal tables share their memory, and either outlives the other" do
    params = %{a_embedding: matrix(1), b_embedding: matrix(2), c_embedding: matrix(1)}
    %{a_embedding: first, b_embedding: other, c_embedding: twin} = EXLA.quantize(params, :int8)
    shared? = &EXLA.DeviceBuffer.zero_copy?(&1.data.buffer.panels)
    assert {shared?.(other), shared?.(twin)} == {false, true}

    rounded = Nx.backend_transfer(first)
    assert plain(twin) == rounded and plain(other) != rounded
  end

  test "reading, inspecting, serializing, moving and eager operations all see the rounded values" do
    for {format, most} <- [int8: 0.005, int4: 0.1] do
      weights = EXLA.quantize(matrix(1), format)
      rounded = plain(weights)
      assert error(rounded, matrix(1)) > 0 and error(rounded, matrix(1)) < most

      assert Nx.to_binary(weights) == Nx.to_binary(rounded)
      assert inspect(weights) =~ "#{Nx.to_number(rounded[[0, 1]])}" |> String.slice(0, 5)
      assert plain(Nx.deserialize(Nx.serialize(weights))) == rounded
      assert plain(Nx.negate(weights)) == Nx.negate(rounded)

      assert plain(EXLA.jit_apply(&Nx.transpose/1, [weights], lazy_transfers: :always)) ==
               Nx.transpose(rounded)

      moved = Nx.backend_transfer(weights, {EXLA.Backend, client: private_client().name})
      assert quantized?(moved) and inspect(weights) =~ "Deallocated"
      assert Nx.backend_transfer(moved) == rounded
    end
  end

  test "a function that was compiled for templates takes either form, and compiles once for each" do
    x = matrix(5, shape: {3, 320})

    compiled =
      EXLA.compile(&Nx.tanh(Nx.dot(&1, &2)), [x, Nx.template(@shape, :f32)], cache: false)

    all = [matrix(1), EXLA.quantize(matrix(1), :int8), EXLA.quantize(matrix(1), :int4)]

    assert {_results, [_int8, _int4]} =
             compilations(fn -> for weights <- all ++ all, do: compiled.(x, weights) end)

    for weights <- all,
        do: assert(error(compiled.(x, weights), compiled.(x, plain(weights))) < 0.05)
  end

  @tag :host
  test "a table is looked into and multiplied by in its narrow form, also in a loop" do
    params = EXLA.quantize(%{"token_embedding" => %{"kernel" => matrix(1)}}, :int8)
    table = params["token_embedding"]["kernel"]
    next = &Nx.argmax(Nx.dot(Nx.take(&2, &1), [1], &2, [1]), axis: 1)
    profile = EXLA.profile(next, [Nx.tensor([0, 7]), table])

    assert "quantized_product" in Enum.map(profile.operations, & &1.kernel)
    assert profile.peak_memory < 2 * Nx.size(table)
    assert plain(EXLA.jit_apply(&Nx.take/2, [table, Nx.tensor([7])])) == plain(table)[7..7]
  end

  test "a gradient flows through them to an adapter, and a step hands them on as they are" do
    frozen = EXLA.quantize(matrix(1), :int4)
    adapter = matrix(2, shape: {4, 320})
    x = matrix(3, shape: {5, 4})

    step = fn adapter, frozen, x ->
      {Nx.Defn.grad(adapter, &Nx.sum(Nx.pow(Nx.dot(Nx.dot(x, &1), frozen), 2))), frozen}
    end

    {gradient, kept} = EXLA.jit_apply(step, [adapter, frozen, x])
    {wanted, _plain} = EXLA.jit_apply(step, [adapter, plain(frozen), x])
    assert error(gradient, wanted) < 0.02
    assert quantized?(kept) and plain(kept) == plain(frozen)
  end

  test "what cannot be done says why" do
    assert_raise ArgumentError, ~r/:int8 or :int4, got: :int2/, fn ->
      EXLA.quantize(matrix(1), :int2)
    end

    assert_raise ArgumentError, ~r/cannot be called inside defn/, fn ->
      EXLA.jit_apply(&EXLA.quantize(&1, :int8), [matrix(1)])
    end

    assert_raise ArgumentError, ~r/a quantized tensor has no pointer/, fn ->
      Nx.to_pointer(EXLA.quantize(matrix(1), :int8), mode: :local)
    end
  end
end

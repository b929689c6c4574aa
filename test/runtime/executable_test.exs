defmodule EXLA.ExecutableTest do
  use EXLA.Case, async: true

  doctest EXLA.Executable

  defp subtraction(opts), do: compile([f32({2}), f32({2})], &HLO.subtract/2, opts)
  defp pair(client \\ target(), device_id \\ 0), do: place([5, 7], f32({2}), client, device_id)
  defp ones, do: BinaryBuffer.from_binary(Data.encode([1, 1], {:f, 32}), f32({2}))

  describe "compile/3" do
    test "takes bytecode" do
      executable = Executable.compile(target(), File.read!("test/fixtures/double.mlirbc"))
      assert executable.output_typespecs == [f32({2})]
      assert [[doubled]] = Executable.run(executable, [[pair()]])
      assert values(doubled) == [10.0, 14.0]
    end

    test "names the operation, the status and XLA's complaint" do
      assert_raise RuntimeError,
                   ~r/PJRT_Client_Compile failed with UNKNOWN: .*undeclared SSA value/s,
                   fn ->
                     Executable.compile(
                       target(),
                       "func.func @main() -> tensor<f32> { return %x : tensor<f32> }"
                     )
                   end
    end

    test "passes :xla_options on" do
      assert_raise RuntimeError, ~r/INVALID_ARGUMENT.*xla_no_such_flag/, fn ->
        subtraction(xla_options: [xla_no_such_flag: true])
      end
    end

    test "refuses options that the client cannot meet" do
      for opts <- [
            [device_id: 99],
            [num_replicas: 0],
            [num_partitions: 2 ** 70],
            [xla_options: [a: []]],
            [speed: 1]
          ] do
        assert_raise ArgumentError, fn -> subtraction(opts) end
      end
    end

    test "refuses a tuple as a parameter" do
      assert_raise ArgumentError, ~r/parameter 0 of the program is a tuple/, fn ->
        Executable.compile(target(), "func.func @main(%x: tuple<tensor<f32>>) { return }")
      end
    end

    test "refuses a column-major parameter or result" do
      for {from, to} <- [{"{0,1}", "default"}, {"default", "{0,1}"}] do
        text = """
        func.func @main(%x: tensor<2x3xf32> {mhlo.layout_mode = "#{from}"})
            -> (tensor<2x3xf32> {mhlo.layout_mode = "#{to}"}) {
          %y = stablehlo.negate %x : tensor<2x3xf32>
          return %y : tensor<2x3xf32>
        }
        """

        assert_raise ArgumentError, ~r/default layout/, fn ->
          Executable.compile(target(), text)
        end
      end
    end
  end

  describe "run/3" do
    test "takes device and binary arguments, on any device" do
      client = Client.fetch!(:two_devices)
      executable = subtraction(client: client, device_id: last_device(client))

      for {id, opts} <- [{last_device(client), []}, {0, [device_id: 0]}] do
        assert [[difference]] = Executable.run(executable, [[pair(client, id), ones()]], opts)
        assert {difference.device_id, values(difference)} == {id, [4.0, 6.0]}
      end
    end

    test "passes every type through, tokens too" do
      typespecs = [
        Typespec.token()
        | for(type <- Typespec.types(), shape <- [{0}, {8}], do: Typespec.tensor(type, shape))
      ]

      data = for typespec <- typespecs, do: :binary.copy(<<1>>, Typespec.bytes(typespec))
      executable = Executable.compile(target(), HLO.program(typespecs, & &1))

      outputs =
        Executable.run(executable, [Enum.zip_with(data, typespecs, &BinaryBuffer.from_binary/2)])

      assert [again] = Executable.run(executable, outputs)
      assert Enum.map(again, &{&1.typespec, DeviceBuffer.read(&1)}) == Enum.zip(typespecs, data)
    end

    @tag :devices
    test "runs a replica on each device" do
      client = Client.fetch!(:two_devices)
      executable = subtraction(client: client, num_replicas: 2)
      assert executable.device_id == -1

      assert [[first], [second]] =
               Executable.run(executable, [[pair(client, 0), ones()], [ones(), pair(client, 1)]])

      assert {values(first), values(second), second.device_id} == {[4.0, 6.0], [-4.0, -6.0], 1}
    end

    test "checks its arguments before XLA sees them" do
      client = Client.fetch!(:two_devices)
      executable = subtraction(client: client)
      integers = place([1, 2], Typespec.tensor({:s, 32}, {2}), client)
      deallocated = tap(pair(client), &DeviceBuffer.deallocate/1)

      for {inputs, exception, message} <- [
            {[[ones()]], ArgumentError, "takes 2 argument(s), got 1"},
            {[], ArgumentError, "expected 1 list(s) of arguments"},
            {[ones(), ones()], ArgumentError, "one list of buffers for each device"},
            {[[ones(), 1.0]], ArgumentError, "got: 1.0"},
            {[[ones(), integers]], ArgumentError, "argument 1 to be f32[2], got s32[2]"},
            {[[%{integers | typespec: f32({2})}, ones()]], ArgumentError,
             "argument 0 to be f32[2], got s32[2]"},
            {[[ones(), %{ones() | typespec: f32({1, 2})}]], ArgumentError, "got f32[1][2]"},
            {[[ones(), %{ones() | data: "abc"}]], ArgumentError,
             "takes 8 bytes, but the data has 3"},
            {[[ones(), pair(target())]], RuntimeError, "of another client"},
            {[[ones(), deallocated]], RuntimeError, "called on deleted or donated buffer"}
          ] do
        assert assert_raise(exception, fn -> Executable.run(executable, inputs) end).message =~
                 message
      end
    end

    @tag :devices
    test "refuses a buffer of another device" do
      client = Client.fetch!(:two_devices)

      assert_raise RuntimeError, ~r/Expected buffer to be placed on device 0/, fn ->
        Executable.run(subtraction(client: client), [[ones(), pair(client, 1)]])
      end
    end

    test "never reuses the contents of an earlier argument at the same address" do
      # This option sends every product down the path that does, unless it is turned off.
      always = [
        xla_cpu_experimental_xnn_graph_fusion_mode: "XNN_GRAPH_FUSION_MODE_BYPASS_COST_MODEL"
      ]

      typespec = f32({1024, 1024})
      executable = compile([typespec], &HLO.dot(&1, &1), xla_options: always)

      for n <- 1..4 do
        data = :binary.copy(<<n::float-32-native>>, 1024 * 1024)
        [[product]] = Executable.run(executable, [[BinaryBuffer.from_binary(data, typespec)]])
        assert DeviceBuffer.read(product, 4) == <<1024 * n * n::float-32-native>>
      end
    end

    test "an impossible allocation is an error" do
      executable = compile([], fn -> HLO.iota(f32({2 ** 45}), 0) end)
      assert_raise RuntimeError, ~r/Out of memory/i, fn -> Executable.run(executable, [[]]) end
    end

    test "finishes with an argument that is deallocated meanwhile" do
      typespec = f32({256, 256})
      executable = compile([typespec], &HLO.sum(HLO.dot(&1, &1)))

      for _ <- 1..30 do
        x =
          DeviceBuffer.place_on_device(
            :binary.copy(<<1.0::float-32-native>>, 256 * 256),
            typespec,
            target(),
            0
          )

        spawn_link(fn -> DeviceBuffer.deallocate(x) end)

        try do
          assert [[sum]] = Executable.run(executable, [[x]])
          assert values(sum) == [256.0 ** 3]
        rescue
          error in RuntimeError -> assert error.message =~ "deleted or donated"
        end
      end
    end
  end

  describe "donation" do
    @size 100_000
    @sevens :binary.copy(<<7>>, @size)

    setup do
      client = private_client()
      bytes = u8({@size})

      %{
        client: client,
        add: compile([bytes, bytes], &HLO.add/2, donate: [{0, 0}], client: client)
      }
    end

    test "consumes the buffer, and counts its memory once", %{client: client, add: add} do
      input = place_bytes(aligned(@sevens, 8), client)

      [[output]] =
        Executable.run(add, [[input, BinaryBuffer.from_binary(@sevens, input.typespec)]])

      assert DeviceBuffer.deleted?(input)
      assert DeviceBuffer.deallocate(input) == :already_deallocated
      assert %{allocated: @size, peak: @size} = Client.get_memory_statistics(client)
      assert Enum.uniq(values(output)) == [14]
    end

    test "changes no binary", %{client: client, add: add} do
      other = place_bytes(@sevens, client)
      shared = aligned(@sevens)
      owner = place_bytes(aligned(@sevens, 8), client)
      read = DeviceBuffer.read(owner)

      for input <- [
            place_bytes(shared, client),
            BinaryBuffer.from_binary(shared, other.typespec),
            owner
          ] do
        [[output]] = Executable.run(add, [[input, other]])
        assert Enum.uniq(values(output)) == [14]
      end

      assert shared == @sevens and read == @sevens
    end

    test "works when the buffer is also another argument", %{client: client, add: add} do
      input = place_bytes(aligned(@sevens, 8), client)
      [[output]] = Executable.run(add, [[input, input]])
      assert {Enum.uniq(values(output)), DeviceBuffer.deleted?(input)} == {[14], true}
    end

    test "takes nothing from a run that is refused", %{client: client, add: add} do
      input = place_bytes(@sevens, client)
      assert_raise ArgumentError, fn -> Executable.run(add, [[input, ones()]]) end
      assert DeviceBuffer.read(input) == @sevens
    end
  end

  test "tells its cost, its memory and its optimised HLO" do
    executable =
      compile([f32({8, 16}), f32({16, 4})], &HLO.tanh(HLO.multiply(HLO.dot(&1, &2), 1)))

    assert Executable.cost_analysis(executable)["flops"] == 2 * 8 * 16 * 4
    assert %{arguments: 768, outputs: 128, aliased: 0} = Executable.memory_analysis(executable)
    hlo = Executable.optimized_hlo(executable)
    assert hlo =~ ~r/\AHloModule .* tanh\(/s
    refute hlo =~ "multiply"
  end

  test "has a fingerprint that tells programs and options apart" do
    constant = &Executable.fingerprint(compile([], fn -> HLO.constant(&1, {:u, 8}) end, &2))
    assert constant.(1, []) == constant.(1, [])
    assert constant.(1, []) != constant.(2, [])
    assert constant.(1, []) != constant.(1, xla_options: [xla_cpu_enable_fast_math: true])
  end
end

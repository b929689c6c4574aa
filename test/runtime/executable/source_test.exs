defmodule EXLA.SourceTest do
  use EXLA.Case, async: true

  @double """
  // Doubles.
  func.func @main(%x: tensor<ui8>) -> tensor<ui8> {
    %y = stablehlo.add %x, %x : tensor<ui8> // Here.
    return %y : tensor<ui8>
  }
  """

  defp run(text, opts \\ []),
    do: only(Executable.run(Executable.compile(target(), text, opts), [[buffer([21], u8({}))]]))

  defp marked(text, encoding),
    do: :unicode.encoding_to_bom(encoding) <> :unicode.characters_to_binary(text, :utf8, encoding)

  defp failure(text, opts \\ []), do: Exception.message(catch_error(run(text, opts)))
  defp taking(type), do: "func.func @main(%x: #{type}) {\n  return\n}"

  test "a program compiles alike however it was saved" do
    located = """
    #loc1 = loc("größe.py":3:0)
    module @jit_f attributes {mhlo.num_partitions = 1 : i32} {
      func.func public @main(%größe: tensor<ui8> loc("x")) -> (tensor<ui8> {jax.result_info = "结果"}) {
        %grüße = call @倍(%größe) : (tensor<ui8>) -> tensor<ui8> loc(#loc2)
        return\u00A0%grüße : tensor<ui8> loc(#loc1)
      } loc(#loc1)
      func.func private @倍(%é: tensor<ui8>) -> tensor<ui8> {
        %è = stablehlo.add %é, %é : tensor<ui8>
        return %è : tensor<ui8>
      }
    } loc(unknown)
    #loc2 = loc("jit(f)/add"(#loc1))
    """

    for text <- [
          String.replace(@double, "\n", "\r\n"),
          String.replace(@double, "\n", "\r"),
          String.trim(@double),
          marked(@double, :utf8),
          marked(located, {:utf16, :little}),
          "// caf\xE9\nmodule {\n" <> @double <> "}",
          located
        ],
        do: assert(run(text) == 42)
  end

  test "an error shows the offending line" do
    assert failure(String.replace(@double, "%x, %x", "%x, %zé")) =~
             "line 3 | %y = stablehlo.add %x, %zé"

    assert failure(String.replace(@double, "add", "and_so_on")) =~
             "line 3 | %y = stablehlo.and_so_on"

    assert failure(String.replace(@double, "-> tensor<ui8>", "-> tensor<f32>")) =~
             "line 4 | return %y"

    assert failure(<<0xFF, 0xFE, 1>>) =~ "is not the {:utf16, :little}"
  end

  test "what is past a limit is refused" do
    for {text, message} <- [
          {taking("tensor<4294967296x4294967296xf32>"),
           "over 2^48 elements\n  line 1 | func.func"},
          {taking("tensor<0x#{2 ** 70}xf32>"), "over 2^48 elements"},
          {taking("tensor<#{String.duplicate("1x", 257)}f32>"), "over 256 dimensions"},
          {taking(String.duplicate("tuple<", 100_000)), "nests brackets over 1024 deep"},
          {String.duplicate("%a = b\n", 2_000_001), "over 2000000 operations"}
        ],
        do: assert(assert_raise(ArgumentError, fn -> run(text) end).message =~ message)

    assert_raise ArgumentError, ~r/over 256 dimensions/, fn ->
      place([1], u8(Tuple.duplicate(1, 257)))
    end
  end

  test "what is within the limits of rank and nesting runs" do
    deep = Tuple.duplicate(1, 256)

    assert only(Executable.run(compile([u8(deep)], &HLO.add(&1, &1)), [[place([21], u8(deep))]])) ==
             42

    nest = fn
      _nest, x, 0 ->
        [HLO.add(x, x)]

      nest, x, depth ->
        HLO.branch(HLO.compare(x, :gt, 0), fn -> nest.(nest, x, depth - 1) end, fn -> [x] end)
    end

    assert run(HLO.program([u8({})], &nest.(nest, hd(&1), 64))) == 42
    note = String.duplicate("[", 1020) <> String.duplicate("]", 1020)
    assert run(String.replace(@double, "%x :", "%x {note = #{note}} :")) == 42
  end

  @tag :host
  test "a deep program is never walked on a scheduler's stack, and its dump loads" do
    code = """
    import EXLA.Case
    alias EXLA.{Executable, StableHLO}

    deep =
      Enum.reduce(1..150, &[&1], fn limit, inner ->
        fn x -> StableHLO.branch(StableHLO.compare(x, :lt, limit), fn -> inner.(StableHLO.sine(x)) end, fn -> [x] end) end
      end)

    executable = Executable.load(target(), Executable.dump(compile([f32({})], deep)))
    for analysis <- ~w(cost_analysis memory_analysis)a, do: apply(Executable, analysis, [executable])
    IO.write(only(Executable.run(executable, [[buffer([0], f32({}))]])))
    """

    assert in_new_vm(code, erl: "+sssdio 20 +sssdcpu 20") == {"0.0", 0}
  end

  @tag :host_io
  test "names are escaped" do
    name = "\"}> : () // \\ \n é \0"
    program = HLO.program([u8({})], &HLO.callback(name, &1, [u8({})]))
    input = [[buffer([7], u8({}))]]

    assert only(
             Executable.run(Executable.compile(target(), program), input,
               callbacks: [{name, & &1}]
             )
           ) == 7

    assert_raise RuntimeError, ~r/No FFI handler registered for "}> :/, fn ->
      compile(
        [u8({})],
        &HLO.custom_call("\"}> : ()", [&1], [u8({})], config: [{name, "1 : i32"}])
      )
    end

    assert_raise ArgumentError, ~r/is not a name that StableHLO has/, fn ->
      compile([f32({1, 1})], &HLO.triangular_solve(&1, &1, transform: :"a>}"))
    end
  end
end

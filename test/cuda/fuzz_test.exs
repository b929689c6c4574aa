Code.require_file("../fuzz/load.exs", __DIR__)

defmodule EXLA.Cuda.FuzzTest do
  use EXLA.CudaCase, async: true

  alias EXLA.Fuzz

  defp assert_compile(seeds) do
    programs = for seed <- seeds, do: {seed, Fuzz.Draw.program(Fuzz.Ops, seed)}

    assert_all_compile(programs, fn {_seed, program} ->
      for_h100(Fuzz.Ops.typespecs(program), Fuzz.Ops.builder(program))
    end)
  end

  test "drawn programs compile", do: assert_compile(1..40)

  @tag cuda_compile: :slow
  test "many drawn programs compile",
    do: assert_compile(41..String.to_integer(System.get_env("EXLA_DRAWS", "1000"))//1)
end

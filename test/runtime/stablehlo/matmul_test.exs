defmodule EXLA.MatmulTest do
  use EXLA.Case, async: true

  @moduletag :host

  # Small integers keep every sum exact, in whatever order it is taken.
  defp random(shape, type) do
    place(
      for(_ <- 1..Tuple.product(shape), do: :rand.uniform(9) - 5),
      Typespec.tensor(type, shape)
    )
  end

  test "the host's kernel gives what XLA's product gives" do
    :rand.seed(:exsss, 1)

    for type <- [f: 32, f: 64],
        {left, right, opts} <- [
          {{33, 40}, {40, 37}, []},
          {{301, 129}, {129, 67}, []},
          {{2, 4000}, {4000, 300}, []},
          {{130, 70}, {270, 70}, contract: {[1], [1]}},
          {{70, 130}, {70, 270}, contract: {[0], [0]}},
          {{3, 90, 90}, {3, 90, 90}, batch: {[0], [0]}, contract: {[2], [1]}},
          {{3, 50, 7, 40}, {7, 3, 40, 60}, batch: {[0, 2], [1, 0]}, contract: {[3], [2]}},
          {{6, 5, 7, 8}, {8, 30, 5}, contract: {[3, 1], [0, 2]}},
          {{40, 30}, {30, 1100}, []},
          {{9, 7, 6, 5}, {6, 5, 4, 8}, contract: {[2, 3], [0, 1]}}
        ] do
      inputs = [random(left, type), random(right, type)]
      assert_as_plain("exla_matmul", inputs, fn [x, y] -> HLO.dot(x, y, opts) end)
    end
  end

  test "a large matrix times a vector is what XLA gives" do
    :rand.seed(:exsss, 1)

    for {left, right, contract} <- [
          {{517, 523}, {523}, {[1], [0]}},
          {{1, 1, 523}, {523, 517}, {[2], [0]}},
          {{523, 517}, {523, 1}, {[0], [0]}},
          {{1, 90_001}, {3, 90_001}, {[1], [1]}}
        ] do
      inputs = [random(left, {:f, 32}), random(right, {:f, 32})]
      assert_as_plain("exla_matmul", inputs, fn [x, y] -> HLO.dot(x, y, contract: contract) end)
    end
  end

  test "a call that does not fit the kernel fails that run" do
    for {result, contract, message} <- [
          {f32({3, 3}), "1", "f32[2][2] times f32[2][2] is not f32[3][3]"},
          {f32({2, 2}), "7", "do not make f32[2][2] a stack of matrices"}
        ] do
      config =
        for side <- ~w(lhs rhs),
            pair <- [
              {"#{side}_batch", "array<i64>"},
              {"#{side}_contract", "array<i64: #{contract}>"}
            ],
            do: pair

      executable =
        compile(
          [f32({2, 2})],
          &HLO.custom_call("exla_matmul", [&1, &1], [result], config: config)
        )

      error =
        assert_raise RuntimeError, fn ->
          Executable.run(executable, [[random({2, 2}, {:f, 32})]])
        end

      assert error.message =~ "INVALID_ARGUMENT" and error.message =~ message
    end
  end
end

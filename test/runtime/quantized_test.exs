defmodule EXLA.QuantizedTest do
  use EXLA.FusionCase

  alias EXLA.{Panels, Quantized}

  @errors [int8: 0.008, int4: 0.1]

  defp quantize({type, shape, values}, format, axis),
    do: Quantized.new(buffer(values, Typespec.tensor(type, shape)), format, axis, {target(), 0})

  defp rounded(quantized), do: values(Quantized.widen(quantized))

  # The program's operations and its results, for a function of the matrix and further inputs.
  defp apply_to(%{panels: panels, layout: layout}, inputs, fun, opts \\ []) do
    inputs = [{panels.typespec.type, panels.typespec.shape, values(panels)} | inputs]
    program = fn panels, x -> fun.(Panels.matrix(panels, layout), x) end
    {operations(inputs, program, opts), run(inputs, program, opts)}
  end

  defp relative_error(found, wanted) do
    squares = &Enum.sum(Enum.map(&1, fn x -> x * x end))
    :math.sqrt(squares.(Enum.zip_with(found, wanted, &-/2)) / squares.(wanted))
  end

  test "the panels read back as the weights, within the format's error" do
    for {format, error} <- @errors, axis <- 0..1, type <- [f: 32, bf: 16] do
      {_type, _shape, values} = matrix = noise({67, 45}, type)
      assert relative_error(rounded(quantize(matrix, format, axis)), values) < error
    end
  end

  test "they hold over the whole range of f32, and not beyond it" do
    for {format, _error} <- @errors, size <- [1.0e-37, 3.0e38, 0.0] do
      matrix = fill({40, 3}, {:f, 32}, fn -> -size end)
      assert_near(rounded(quantize(matrix, format, 0)), elem(matrix, 2), 1.0e-6, format)
      assert quantize(put(matrix, %{119 => :infinity}), format, 0) == nil
    end
  end

  test "a weight is rounded before the next step meets it" do
    for {format, _error} <- @errors, axis <- 0..1, type <- [f: 32, bf: 16, f: 16] do
      quantized = quantize(noise({67, 45}, type), format, axis)
      read = {type, {67, 45}, rounded(quantized)}
      {_operations, differences} = apply_to(quantized, [read], &HLO.subtract/2)
      assert Enum.reject(differences, &(&1 == 0)) == []
    end
  end

  test "a product along the columns is one call, and any other widens the matrix" do
    for {format, _error} <- @errors, axis <- 0..1, contracted <- 0..1, rows <- [1, 5] do
      quantized = quantize(noise({67, 45}), format, axis)
      signs = fill({rows, elem({67, 45}, contracted)}, {:f, 32}, fn -> Enum.random([-1, 1]) end)
      product = &HLO.dot(&2, &1, contract: {[1], [contracted]})

      {operations, found} = apply_to(quantized, [signs], product)
      wanted = run([floats({67, 45}, rounded(quantized)), signs], product, platform: nil)
      assert_near(found, wanted, 1.0e-5, "#{format} along #{axis}")
      assert operations == ["exla_quantized_product"] == (axis == contracted)

      assert_near(
        elem(apply_to(quantized, [signs], product, platform: nil), 1),
        wanted,
        1.0e-5,
        format
      )
    end
  end

  test "a lookup widens only its rows, and clamps its indices" do
    indices = {{:s, 32}, {2, 3}, [0, 66, 17, -4, 33, 99]}

    for {format, _error} <- @errors do
      quantized = quantize(noise({67, 45}), format, 1)
      rows = Enum.chunk_every(rounded(quantized), 45)
      {operations, found} = apply_to(quantized, [indices], &HLO.take(&1, &2, 0))
      assert found == Enum.flat_map([0, 66, 17, 0, 33, 66], &Enum.at(rows, &1))
      # One counts the bytes of a word. Another would count all the columns.
      assert Enum.count(operations, &(&1 == "iota")) == 1
    end
  end

  test "panels of another size or width are refused" do
    %{layout: layout} = quantized = quantize(noise({64, 32}), :int8, 0)
    product = &HLO.dot(&2, &1)
    x = whole({2, 64})

    for {wrong, message} <- [
          {~s(weights = "int4"), "are not the panels"},
          {~s(weights = "f8"), "has no f8"}
        ] do
      inputs = [{{:u, 32}, quantized.panels.typespec.shape, values(quantized.panels)}, x]
      program = text(inputs, &product.(Panels.matrix(&1, layout), &2))
      program = String.replace(program, ~s(weights = "int8"), wrong)
      assert_raise RuntimeError, ~r/#{message}/, fn -> run_text(program, inputs, []) end
    end
  end
end

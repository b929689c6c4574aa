defmodule EXLA.Fuzz.Quantizing do
  @moduledoc """
  Passes some of a program's matrices as `EXLA.quantize/2` leaves them.

  Every operation must see their rounded values, so the reference is given those. A product with one
  rounds its data as it does under `weights: :int8`, which such a program has among its options.
  """

  alias EXLA.{Client, Quantized}
  alias EXLA.Fuzz.{Program, Tensor}

  @doc "Draws a format and an axis for most of the matrices."
  def choose(program) do
    quantized =
      for {[%{shape: {_rows, _columns}} = var], :argument, _args} <- program.steps,
          :rand.uniform() < 0.7,
          into: %{},
          do: {var.id, {Enum.random([:int8, :int4]), Enum.random([0, 0, 1])}}

    %{program | quantized: quantized}
  end

  @doc "The program with the rounded values, and an `EXLA.Quantized` in place of each choice that has one."
  def round_arguments(%Program{quantized: choices} = program) do
    {steps, quantized} =
      Enum.map_reduce(program.steps, %{}, fn step, found ->
        with {[var], :argument, [%{type: {:f, 32}, shape: {_, _}, values: [_ | _]} = x]} <- step,
             {format, axis} <- choices[var.id],
             place = {Client.fetch!(:host), 0},
             %Quantized{} = narrow <- Quantized.new(Tensor.to_buffer(x), format, axis, place) do
          rounded = Tensor.from_buffer(Quantized.widen(narrow))
          {{[var], :argument, [rounded]}, Map.put(found, var.id, narrow)}
        else
          _plain -> {step, found}
        end
      end)

    %{program | steps: steps, quantized: quantized}
  end

  @doc "Given an item for each argument, calls `fun` with those of the quantized ones and their matrices."
  def replace(items, program, fun) do
    {vars, _tensors} = Program.arguments(program)

    Enum.zip_with(items, vars, fn item, var ->
      if narrow = program.quantized[var.id], do: fun.(item, narrow), else: item
    end)
  end
end

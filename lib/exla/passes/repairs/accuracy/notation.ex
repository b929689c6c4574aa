defmodule EXLA.Passes.Repairs.Accuracy.Notation do
  @moduledoc false
  # Lets a formula on values be written as on paper.

  import Kernel, except: [+: 2, -: 1, -: 2, *: 2, /: 2, <: 2, >: 2, ==: 2, abs: 1]

  alias EXLA.StableHLO.{Elementwise, Value}

  defmacro __using__(_opts) do
    quote do
      import Kernel, except: [+: 2, -: 1, -: 2, *: 2, /: 2, <: 2, >: 2, ==: 2, abs: 1]
      import EXLA.Passes.Repairs.Accuracy.Notation
    end
  end

  for {operator, name} <- [+: :add, -: :subtract, *: :multiply, /: :divide] do
    @spec unquote(operator)(Elementwise.operand(), Elementwise.operand()) :: Value.t()
    def unquote(operator)(x, y), do: Elementwise.unquote(name)(x, y)
  end

  for {operator, direction} <- [<: :lt, >: :gt, ==: :eq] do
    @spec unquote(operator)(Elementwise.operand(), Elementwise.operand()) :: Value.t()
    def unquote(operator)(x, y), do: Elementwise.compare(x, unquote(direction), y)
  end

  @spec -(Value.t() | number()) :: Value.t() | number()
  def -x when is_number(x), do: Kernel.-(x)
  def -x, do: Elementwise.negate(x)

  @doc "`size` with the sign of `x`, which is not zero."
  @spec signed(Elementwise.operand(), Value.t()) :: Value.t()
  def signed(size, x), do: size * Elementwise.sign(x)

  @doc "One of two settings, by the type of the real `x`."
  @spec by_type(Value.t(), f32: setting, f64: setting) :: setting when setting: term()
  def by_type(%Value{typespec: %{type: {:f, 64}}}, f32: _, f64: setting), do: setting
  def by_type(_x, f32: setting, f64: _), do: setting
end

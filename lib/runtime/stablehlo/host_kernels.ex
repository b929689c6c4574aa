defmodule EXLA.StableHLO.HostKernels do
  @moduledoc false
  # Calls to the handlers in `native/kernels`. Each function returns `nil`
  # where its kernel does not apply, or XLA's own code is as fast.

  alias EXLA.StableHLO.{Builder, Control, Shaping, Syntax, Value}
  alias EXLA.Typespec

  # Below this many multiplications, XLA fuses the product with its neighbours.
  @min_matmul 32 * 32 * 32

  @type factor :: {Value.t(), batch :: [Value.axis()], contract :: [Value.axis()]}

  @spec matmul(factor(), factor(), Typespec.t()) :: Value.t() | nil
  def matmul({x, _, contract} = lhs, {y, _, _} = rhs, %Typespec{type: type} = typespec) do
    inner = Enum.product(Value.sizes!(x, contract))

    outers =
      for {value, _, _} = factor <- [lhs, rhs],
          do: Enum.product(Value.sizes!(value, free(factor)))

    if Builder.platform() == :host and type in [f: 32, f: 64] and Value.type(x) == type and
         Value.type(y) == type and Enum.min([inner | outers]) > 1 and
         inner * Tuple.product(typespec.shape) >= @min_matmul do
      [{x, x_batch, x_contract}, {y, y_batch, y_contract}] = Enum.map([lhs, rhs], &strided/1)

      axes = [
        lhs_batch: x_batch,
        lhs_contract: x_contract,
        rhs_batch: y_batch,
        rhs_contract: y_contract
      ]

      hd(call("exla_matmul", [x, y], [typespec], axes))
    end
  end

  # The kernel needs the contracted axes side by side, and likewise the free ones.
  defp strided({value, batch, contract} = factor) do
    if adjacent?(contract) and adjacent?(free(factor)) do
      factor
    else
      axes = Value.axes(value)
      moved = Shaping.transpose(value, batch ++ free(factor) ++ contract)
      {moved, Enum.take(axes, length(batch)), Enum.take(axes, -length(contract))}
    end
  end

  defp free({value, batch, contract}), do: Value.axes(value) -- (batch ++ contract)

  defp adjacent?([first | _] = axes), do: axes == Enum.to_list(first..(first + length(axes) - 1))

  defp call(target, operands, typespecs, config) do
    config = for {name, value} <- config, do: {name, IO.iodata_to_binary(Syntax.attribute(value))}
    Control.custom_call(target, operands, typespecs, config: config)
  end
end

defmodule EXLA.StableHLO.Kernels do
  @moduledoc false
  # Calls to the handlers in `native/kernels`.

  alias EXLA.Graph.Syntax
  alias EXLA.StableHLO.{Builder, Control, Elementwise, Value}
  alias EXLA.Typespec

  @in_place "[#stablehlo.output_operand_alias<output_tuple_indices = [], " <>
              "operand_index = 0, operand_tuple_indices = []>]"

  @spec call(String.t(), [Value.t()], [Typespec.t()], keyword(Syntax.attribute())) :: [Value.t()]
  def call(target, operands, typespecs, config) do
    Builder.emit(:custom_call, operands, typespecs,
      call_target_name: target,
      api_version: {:mlir, "4 : i32"},
      backend_config: config
    )
  end

  @doc "A call whose result takes over the memory of its first operand."
  @spec in_place(String.t(), [Value.t(), ...], keyword(Syntax.attribute())) :: Value.t()
  def in_place(target, [x | _] = operands, config \\ []) do
    config = for {name, value} <- config, do: {name, to_string(Syntax.attribute(value))}
    opts = [config: config, attributes: [output_operand_aliases: @in_place]]
    hd(Control.custom_call(target, operands, [x.typespec], opts))
  end

  @doc "Whether the kernels that take any real number take those of `x`."
  @spec numbers?(Value.t()) :: boolean()
  def numbers?(x), do: elem(Value.type(x), 0) in [:f, :s, :u]

  @doc "Those kernels take 32 and 64 bits, and the caller narrows the result again."
  @spec widen(Value.t()) :: Value.t()
  def widen(%{typespec: %{type: {kind, bits}}} = x),
    do: Elementwise.convert(x, {kind, max(bits, 32)})
end

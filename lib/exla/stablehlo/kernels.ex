defmodule EXLA.StableHLO.Kernels do
  @moduledoc false
  # Calls to our own handlers: those of the kernels in `native/compute`, and those of the runtime.

  alias EXLA.Graph.Syntax
  alias EXLA.StableHLO.{Builder, Elementwise, Value}
  alias EXLA.Typespec

  @type config :: keyword(Syntax.attribute())

  @in_place {:mlir,
             "[#stablehlo.output_operand_alias<output_tuple_indices = [], " <>
               "operand_index = 0, operand_tuple_indices = []>]"}

  @doc "Calls a kernel. A profile shows it under `name`, by default its target without our prefix."
  @spec call(String.t(), [Value.t()], [Typespec.t()], config(), String.t() | nil) :: [Value.t()]
  def call(target, operands, typespecs, config, name \\ nil),
    do: emit(target, operands, typespecs, backend_config: config, ours: kernel(name || target))

  @doc "Calls a kernel whose result takes over the memory of its first operand."
  @spec in_place(String.t(), [Value.t(), ...], config()) :: Value.t()
  def in_place(target, [x | _] = operands, config \\ []) do
    attributes = [backend_config: config, output_operand_aliases: @in_place, ours: kernel(target)]
    hd(emit(target, operands, [x.typespec], attributes))
  end

  @doc "Calls a handler of the runtime. The options are `:config`, `:side_effect` and `:in_place`."
  @spec runtime(String.t(), [Value.t()], [Typespec.t()], keyword()) :: [Value.t()]
  def runtime(target, operands, typespecs, opts \\ []) do
    opts = Keyword.validate!(opts, config: [], side_effect: false, in_place: false)

    attributes = [
      has_side_effect: opts[:side_effect],
      backend_config: opts[:config],
      ours: :runtime
    ]

    aliases = if opts[:in_place], do: [output_operand_aliases: @in_place], else: []
    emit(target, operands, typespecs, attributes ++ aliases)
  end

  defp kernel(target), do: {:kernel, String.replace_prefix(target, "exla_", "")}

  defp emit(target, operands, typespecs, attributes) do
    call = [call_target_name: target, api_version: {:mlir, "4 : i32"}]
    Builder.emit(:custom_call, operands, typespecs, call ++ attributes)
  end

  @doc "Whether the kernels that take any real number take those of `x`."
  @spec numbers?(Value.t()) :: boolean()
  def numbers?(x), do: elem(Value.type(x), 0) in [:f, :s, :u]

  @doc "Those kernels take 32 and 64 bits, and the caller narrows the result again."
  @spec widen(Value.t()) :: Value.t()
  def widen(%{typespec: %{type: {kind, bits}}} = x),
    do: Elementwise.convert(x, {kind, max(bits, 32)})
end

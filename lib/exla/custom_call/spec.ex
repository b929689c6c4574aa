defmodule EXLA.CustomCall.Spec do
  @moduledoc """
  A call to an XLA FFI handler.

    * `:call_target_name` - the name that the handler is registered under
    * `:attributes` - the handler's attributes, as `{name, mlir_text}` pairs
    * `:operand_element_types` - `:default`, or a type to convert each input to
    * `:mlir_attributes` - `{name, mlir_text}` pairs to set on the operation itself
  """

  @enforce_keys [:call_target_name]
  defstruct [
    :call_target_name,
    attributes: [],
    operand_element_types: :default,
    mlir_attributes: []
  ]

  @type t :: %__MODULE__{
          call_target_name: String.t(),
          attributes: [{String.t(), String.t()}],
          operand_element_types: :default | [Nx.Type.t()],
          mlir_attributes: [{String.t(), String.t()}]
        }
end

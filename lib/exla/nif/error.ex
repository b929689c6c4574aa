defmodule EXLA.NIF.Error do
  @moduledoc false
  # A failure of native code, as data. Users never see it: they get what `to_public/1` makes of it.

  defexception [:class, :code, :stage, :out_of_memory, :refused, :message]

  @typedoc """
  `:code` is the status code in lower case, such as `:resource_exhausted`. At the `:stage`
  `:before_effects` the call has changed nothing that anyone can see, so it may be repeated.
  It is `:refused` if a limit on memory has stopped it before it began.
  """
  @type t :: %__MODULE__{
          class: :argument | :runtime,
          code: atom(),
          stage: :before_effects | :after_effects,
          out_of_memory: boolean(),
          refused: boolean(),
          message: String.t()
        }

  @spec to_public(t()) :: Exception.t()
  def to_public(%__MODULE__{class: :argument} = error), do: ArgumentError.exception(error.message)
  def to_public(%__MODULE__{class: :runtime} = error), do: RuntimeError.exception(error.message)
end

defmodule EXLA.Fuzz.Layer do
  @moduledoc "A layer of EXLA that programs can run through: `EXLA.Fuzz.Nx` or `EXLA.Fuzz.Ops`."

  alias EXLA.Fuzz.{Program, Tensor}

  @doc "The types and shapes of the results, given the variables from outside, unless it is refused."
  @callback infer(Program.t(), [struct()]) :: {:ok, [%{type: tuple(), shape: tuple()}]} | :error

  @doc "Compiles the program, observed by `EXLA.Fuzz.Reach`. The function runs it on buffers."
  @callback compile(Program.t()) :: ([EXLA.Executable.input()] -> [EXLA.DeviceBuffer.t()])

  @doc "The results of an `EXLA.Fuzz.Reference`. A `:quick` one compiles as little as it can."
  @callback one_by_one(Program.t(), :quick | :thorough) :: [Tensor.t()]
end

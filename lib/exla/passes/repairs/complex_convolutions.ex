defmodule EXLA.Passes.Repairs.ComplexConvolutions do
  @moduledoc false
  # A GPU's libraries convolve only real numbers, so a complex convolution becomes four.

  use EXLA.Pass, operations: [:convolution]

  import EXLA.StableHLO.Elementwise, only: [add: 2, complex: 2, imag: 1, real: 1, subtract: 2]

  alias EXLA.{Pass, Typespec}

  @impl true
  def rewrite(%{results: [%{typespec: %{type: {:c, bits}} = typespec}]} = operation, _graph) do
    [{a, b}, {c, d}] = Enum.map(operation.operands, &{real(&1), imag(&1)})
    part = Typespec.to_type(typespec, {:f, div(bits, 2)})
    convolve = &hd(Pass.again(operation, operands: [&1, &2], typespecs: [part]))
    complex(subtract(convolve.(a, c), convolve.(b, d)), add(convolve.(a, d), convolve.(b, c)))
  end

  def rewrite(_real, _graph), do: nil
end

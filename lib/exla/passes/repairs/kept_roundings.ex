defmodule EXLA.Passes.Repairs.KeptRoundings do
  @moduledoc false
  # On an accelerator XLA drops a conversion to a narrower float that is widened again. That suits
  # the implicit roundings between the steps of a layer, but not one that was asked for. XLA does
  # not look past a `reduce_precision`, and removes one that changes nothing only afterwards.

  use EXLA.Pass, operations: [:convert]

  alias EXLA.Pass
  alias EXLA.StableHLO.{Builder, Control, Value}

  # The bits of the exponent, and those of the mantissa.
  @formats %{{:f, 16} => {5, 10}, {:bf, 16} => {8, 7}, {:f, 32} => {8, 23}}

  @impl true
  def rewrite(%{operands: [x], results: [result], attributes: []} = conversion, _graph) do
    if rounds?(Value.type(x), Value.type(result)),
      do: conversion |> Pass.again() |> hd() |> kept()
  end

  def rewrite(_implicit, _graph), do: nil

  defp rounds?({from, from_bits}, {to, to_bits}),
    do: from not in [:pred, :c] and to in [:f, :bf, :f8_e4m3fn] and to_bits <= from_bits

  defp kept(%{typespec: %{type: type}} = x) when is_map_key(@formats, type) do
    {exponent, mantissa} = @formats[type]

    Builder.op(:reduce_precision, [x], x.typespec,
      exponent_bits: {:mlir, "#{exponent} : i32"},
      mantissa_bits: {:mlir, "#{mantissa} : i32"}
    )
  end

  defp kept(%{typespec: %{type: {:f, 64}}} = x), do: x
  defp kept(f8), do: Control.optimization_barrier([f8])
end

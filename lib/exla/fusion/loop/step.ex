defmodule EXLA.Fusion.Loop.Step do
  @moduledoc false
  # The operations that a loop of native/compute can take, each in its own type.

  alias EXLA.Fusion.View
  alias EXLA.Graph.Operation
  alias EXLA.{Operations, Target}
  alias EXLA.StableHLO.Value

  @floats [f: 32, f: 64]
  @halves [f: 16, bf: 16]
  @integers for kind <- [:s, :u], bits <- [8, 16, 32, 64], do: {kind, bits}
  @complex [c: 64, c: 128]
  @truth {:pred, 8}
  @moves Operations.with_trait(:moves)

  # A step has the name of the eager step for the same operation.
  @names for %{name: name, nx: all} <- Operations.arithmetic(),
             {nx, costs} <- all,
             {class, _cost} <- costs,
             type <- if(class == :floats, do: @floats, else: @integers),
             into: %{},
             do: {{name, type}, nx}

  @comparisons %{
    eq: :equal,
    ne: :not_equal,
    lt: :less,
    le: :less_equal,
    gt: :greater,
    ge: :greater_equal
  }
  @logical %{and: :bitwise_and, or: :bitwise_or, xor: :bitwise_xor, not: :logical_not}

  # These are as in elementwise/quick.rs. The loop has no other function in vectors.
  @inexact Operations.with_trait(:inexact)
  @own ~w(exponential log logistic tanh erf erf_inv rsqrt remainder)a
  @not_of_f64 ~w(rsqrt remainder)a
  @of_complex ~w(add subtract multiply negate real imag)a

  @doc "The step's name, `:same` if it only passes its operand on, or `nil` if there is none."
  @spec name(Operation.t()) :: atom() | String.t()
  def name(%{operands: [_ | _] = operands, results: [result]} = operation) do
    if Enum.all?([result | operands], &holds?/1) and
         Enum.all?(operands, &(Value.size(&1) == Value.size(result))),
       do: name(operation.name, Value.type(List.last(operands)), operation)
  end

  def name(_other), do: nil

  @doc "Whether a loop can read and write a value."
  @spec holds?(Value.t()) :: boolean()
  def holds?(value),
    do: Value.type(value) in [@truth | @floats ++ @halves ++ @integers ++ @complex]

  @doc "Whether the loop takes a step in vectors. Any other is about as slow as XLA's slowest."
  @spec quick?(Operation.t(), Target.t()) :: boolean()
  def quick?(%{name: name, results: [result]}, target) do
    case name in @inexact and Value.type(result) do
      {:f, 32} -> name in @own or target.vector_math?
      {:f, 64} -> name not in @not_of_f64 and target.vector_math?
      _exact_or_integers -> true
    end
  end

  @doc "Whether XLA takes many times as long over a step, since it uses no vectors for it."
  @spec slow_in_xla?(Operation.t()) :: boolean()
  def slow_in_xla?(%{name: name, results: [result]}) do
    case Value.type(result) do
      {:f, 64} when name in [:exponential, :log, :logistic, :tanh, :erf] -> true
      # Its repair makes it an exponential.
      {:f, 32} when name == :cosh -> false
      {:f, _bits} -> name in [:remainder, :erf_inv] or (name in @inexact and name not in @own)
      {_kind, bits} -> name in [:divide, :remainder] and bits <= 32
      :token -> false
    end
  end

  defp name(move, _type, %{operands: [x], results: [result]} = operation)
       when move in @moves,
       do: if(View.through(View.new(result), operation) == View.new(x), do: :same)

  defp name(:convert, from, %{results: [result]}), do: conversion(from, Value.type(result))
  defp name(:select, _type, _operation), do: :select
  defp name(_name, type, _operation) when type in @halves, do: nil
  defp name(name, type, _operation) when type in @complex, do: if(name in @of_complex, do: name)
  defp name(:complex, _type, _operation), do: :complex

  defp name(:compare, _type, %{attributes: [comparison_direction: direction]}),
    do: @comparisons[direction]

  defp name(name, @truth, _operation), do: @logical[name]
  defp name(:shift_right_logical, {:u, _bits}, _operation), do: :right_shift
  defp name(:shift_right_arithmetic, {:u, _bits}, _operation), do: nil
  # XLA reads only a part of the exponent.
  defp name(:power, type, _operation) when type in @integers, do: nil

  defp name(name, type, _operation), do: @names[{name, type}]

  defp conversion(from, to) when from == to or (from == @truth and to == {:u, 8}), do: :same
  defp conversion(from, to) when to == @truth or from in @complex or to in @complex, do: nil
  defp conversion(from, to) when from in @halves and to != {:f, 32}, do: nil
  defp conversion(from, to) when to in @halves and from != {:f, 32}, do: nil
  defp conversion(_from, {kind, bits}), do: "#{kind}#{bits}"
end

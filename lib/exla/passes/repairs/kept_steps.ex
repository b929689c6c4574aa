defmodule EXLA.Passes.Repairs.KeptSteps do
  @moduledoc false
  # XLA's simplifier takes floats for real numbers, and a GPU cannot do without it. It cancels
  # `log(exp(x))`, regroups constants, and makes a choice of `x * mask`, which loses NaN. Each of
  # its rules needs to see two steps, so a choice that changes no number is put between them.

  use EXLA.Pass, operations: [:log, :sqrt, :rsqrt, :power, :divide, :multiply, :add, :subtract]

  alias EXLA.{Graph, Pass}
  alias EXLA.StableHLO.{Rounding, Value}

  # For each operation, the steps before it that it would be merged with.
  @merged %{
    log: [:exponential, :power, :sqrt, :rsqrt],
    sqrt: [:multiply],
    rsqrt: [:power, :divide],
    power: [:exponential, :power],
    divide: [:exponential, :power, :sqrt, :rsqrt, :divide],
    multiply: [:exponential, :rsqrt]
  }

  @regrouped [[:add, :subtract], [:multiply, :divide]]

  @impl true
  def rewrite(%{operands: operands, results: [result]} = operation, graph) do
    merged = Enum.filter(operands, &merged?(operation, Graph.producer(graph, &1), graph))

    if merged != [] and elem(Value.type(result), 0) in [:f, :bf] do
      hidden = Map.new(merged, &{&1, Rounding.kept(&1)})
      Pass.again(operation, operands: Enum.map(operands, &Map.get(hidden, &1, &1)))
    end
  end

  defp merged?(_operation, nil, _graph), do: false

  defp merged?(operation, before, graph) do
    before.name in Map.get(@merged, operation.name, []) or
      (operation.name == :multiply and mask?(graph, hd(before.results))) or
      (Enum.any?(@regrouped, &(operation.name in &1 and before.name in &1)) and
         Enum.all?([operation, before], &constant_operand?(graph, &1)))
  end

  defp constant_operand?(graph, operation),
    do: Enum.any?(operation.operands, &Graph.constant?(graph, &1))

  defp mask?(graph, value) do
    case Graph.producer(graph, value) do
      %{name: name, operands: [x]} when name in [:convert, :broadcast_in_dim, :reshape] ->
        Value.type(x) == {:pred, 8} or mask?(graph, x)

      _other ->
        false
    end
  end
end

defmodule EXLA.Passes.Layout.FlatProducts do
  @moduledoc false
  # Makes each product one of stacked matrices, and moves only the axes that need it. XLA would
  # transpose both factors, and leave it to its simplifier to drop a transpose that does nothing.

  use EXLA.Pass, operations: [:dot_general]

  alias EXLA.StableHLO.{Linear, Shaping, Value}

  @impl true
  def rewrite(%{operands: [x, y], results: [result], attributes: attributes}, _graph) do
    numbers = attributes[:dot_dimension_numbers]
    lhs = {x, numbers[:lhs_batching_dimensions], numbers[:lhs_contracting_dimensions]}
    rhs = {y, numbers[:rhs_batching_dimensions], numbers[:rhs_contracting_dimensions]}

    unless flat?(lhs) and flat?(rhs) do
      {x, x_contract} = flatten(lhs)
      {y, y_contract} = flatten(rhs)
      batch = leading(elem(lhs, 1))

      x
      |> Linear.dot(y,
        batch: {batch, batch},
        contract: {[x_contract], [y_contract]},
        precision: attributes[:precision_config],
        type: Value.type(result)
      )
      |> Shaping.reshape(Value.shape(result))
    end
  end

  defp flat?({value, batch, contract}),
    do:
      batch == leading(batch) and match?([_], contract) and
        tuple_size(Value.shape(value)) <= length(batch) + 2

  defp flatten({value, batch, contract}) do
    free = Value.axes(value) -- (batch ++ contract)
    contract_first? = batch ++ contract ++ free == Value.axes(value)
    groups = if contract_first?, do: [contract, free], else: [free, contract]
    dims = Value.sizes!(value, batch) ++ Enum.map(groups, &Enum.product(Value.sizes!(value, &1)))

    {value
     |> Shaping.transpose(batch ++ Enum.concat(groups))
     |> Shaping.reshape(List.to_tuple(dims)), length(batch) + if(contract_first?, do: 0, else: 1)}
  end

  defp leading(axes), do: Enum.to_list(0..(length(axes) - 1)//1)
end

defmodule EXLA.Defn.Blocks do
  @moduledoc false
  # The blocks that are not compiled from their default function.

  alias EXLA.{CustomCall, Ops, Tensors}
  alias EXLA.Defn.{Nodes, Options}
  alias EXLA.Ops.Types
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.Value
  alias Nx.Defn.{Composite, Expr}
  alias Nx.Tensor, as: T

  # Each has our name for it, its fields, and how many tensors it takes and gives. A later Nx
  # may change any of those, and then only the default function knows what the block means.
  @operations %{
    Nx.Block.Take => {:take, [:axis], 2, 1},
    Nx.Block.TakeAlongAxis => {:take_along_axis, [:axis], 2, 1},
    Nx.Block.TopK => {:top_k, [:k], 1, 2},
    Nx.Block.CumulativeSum => {:cumulative_sum, [:axis, :reverse], 1, 1},
    Nx.Block.CumulativeProduct => {:cumulative_product, [:axis, :reverse], 1, 1},
    Nx.Block.CumulativeMin => {:cumulative_min, [:axis, :reverse], 1, 1},
    Nx.Block.CumulativeMax => {:cumulative_max, [:axis, :reverse], 1, 1}
  }

  @decompositions %{
    Nx.Block.LinAlg.QR => {:qr, [:eps, :mode], 1, 2},
    Nx.Block.LinAlg.Eigh => {:eigh, [:eps, :max_iter], 1, 2},
    Nx.Block.LinAlg.SVD => {:svd, [:full_matrices?, :max_iter], 1, 3},
    Nx.Block.LinAlg.LU => {:lu, [:eps], 1, 3},
    Nx.Block.LinAlg.Determinant => {:determinant, [], 1, 1},
    Nx.Block.LinAlg.Cholesky => {:cholesky, [], 1, 1},
    Nx.Block.LinAlg.Solve => {:solve, [], 2, 1}
  }

  # Users implement the protocol, and may not keep to its type.
  @dialyzer {:no_match, lower: 3}

  @doc """
  The block's results, or `nil` if its default function is to
  give them. A plan asks for that with `:default` in place of the struct.
  """
  @spec lower(T.t(), [Value.t()], Options.t()) :: [Value.t()] | nil
  def lower(%T{data: %Expr{args: [:default | _]}}, _operands, _options), do: nil

  def lower(%T{data: %Expr{args: [block, inputs, default, _fun]}} = node, operands, options) do
    typespecs = Enum.map(Nodes.leaves(default), &Tensors.typespec/1)
    out = Composite.traverse(default, &Tensors.template/1)
    inputs = inputs |> Enum.take(length(operands)) |> Enum.map(&Tensors.template/1)

    case CustomCall.call(block, out, inputs, options.client) do
      :skip ->
        if decomposition?(node, options),
          do: decompose(known(node, @decompositions), block, typespecs, operands),
          else: direct(known(node, @operations), block, typespecs, operands)

      {:ok, %CustomCall.Spec{} = spec} ->
        operands = convert(operands, spec.operand_element_types)

        HLO.custom_call(spec.call_target_name, operands, typespecs,
          config: spec.attributes,
          attributes: spec.mlir_attributes
        )

      other ->
        raise ArgumentError,
              "expected EXLA.CustomCall.call/4 to return :skip or {:ok, %EXLA.CustomCall.Spec{}} " <>
                "for #{inspect(block)}, got: #{inspect(other)}"
    end
  end

  @doc "Whether one of our kernels stands in for the node. A user's implementation comes first."
  @spec decomposition?(T.t(), Options.t()) :: boolean()
  def decomposition?(node, options) do
    name = known(node, @decompositions)

    name != nil and not by_formula?(name, node) and options.target.decompositions? and
      CustomCall.impl_for(hd(node.data.args)) == CustomCall.Any
  end

  # Nx has formulas for these, which are exact for integers.
  defp by_formula?(:determinant, %T{data: %Expr{args: [_block, [x] | _]}}),
    do: Nx.axis_size(x, -1) <= 3

  defp by_formula?(_name, _node), do: false

  @doc "The name of the operation that a block is, if it is one."
  @spec operation(struct(), [term()], Nx.Container.t()) :: atom() | nil
  def operation(block, inputs, out),
    do: known(block, inputs, out, @operations)

  defp known(%T{data: %Expr{op: :block, args: [block, inputs, default, _fun]}}, table),
    do: known(block, inputs, default, table)

  defp known(_node, _table), do: nil

  # Our name for a block, if all of it is as we know it.
  defp known(%module{} = block, inputs, out, table) when is_map_key(table, module) do
    {name, fields, takes, gives} = table[module]
    options = Map.from_struct(block)

    if Enum.sort(Map.keys(options)) == fields and Enum.all?(options, &known_option?(name, &1)) and
         length(inputs) == takes and Enum.all?(inputs, &is_struct(&1, T)) and
         Composite.count(out) == gives,
       do: name
  end

  defp known(_block, _inputs, _out, _table), do: nil

  # Nx's LU has this field, but no option that sets it.
  defp known_option?(:lu, {:eps, eps}), do: eps == 1.0e-10
  defp known_option?(_name, {:eps, eps}), do: is_number(eps)
  defp known_option?(_name, {:max_iter, _ignored}), do: true

  defp known_option?(_name, {key, value}) when key in [:axis, :k],
    do: is_integer(value) and value >= 0

  defp known_option?(_name, {:mode, mode}), do: mode in [:reduced, :complete]
  defp known_option?(_name, {_flag, value}), do: is_boolean(value)

  defp decompose(name, block, typespecs, operands),
    do: Ops.Decompositions.lower(name, operands, typespecs, Map.from_struct(block))

  defp direct(nil, _block, _typespecs, _operands), do: nil
  defp direct(:top_k, block, _typespecs, [x]), do: Ops.Ordering.top_k(x, block.k)

  defp direct(name, block, [out], operands),
    do: [Ops.lower(name, out, operands ++ [Map.from_struct(block)])]

  defp convert(operands, :default), do: operands

  defp convert(operands, types) when length(types) == length(operands),
    do: Enum.zip_with(operands, types, &Types.cast(&1, Nx.Type.normalize!(&2)))

  defp convert(operands, types) do
    raise ArgumentError,
          "expected :operand_element_types to be :default or #{length(operands)} type(s), got: #{inspect(types)}"
  end
end

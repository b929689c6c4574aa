defmodule EXLA.Defn.InlinedBlocks do
  @moduledoc false
  # A gradient may have no use for a decomposition's block, and hold only Nx's copy of its
  # default function. Nothing marks that copy, so it is compared with blocks that are traced anew.

  alias EXLA.Defn.{Nodes, Pattern, Tracer}
  alias EXLA.Tensors
  alias Nx.Defn.Expr
  alias Nx.Tensor, as: T

  # Tracing is slow. So a decomposition is tried only where a loop or a `cond` has as many
  # results as the one in its default function, and only on batches of matrices just before that.
  @landmarks %{
    {:cond, 3} => [svd: [full_matrices?: true], svd: [full_matrices?: false]],
    {:while, 3} => [cholesky: []],
    {:while, 4} => [qr: [mode: :complete], qr: [mode: :reduced]],
    {:while, 6} => [lu: []],
    {:while, 12} => [eigh: []]
  }
  @steps_back 5

  @doc "A block for each decomposition that the nodes compute in Nx's way."
  @spec find(Nodes.sorted()) :: [T.t()]
  def find(sorted) do
    with [_ | _] = suspects <- suspects(sorted) do
      index = Pattern.index(sorted)
      Enum.flat_map(suspects, &blocks(&1, index))
    end
  end

  defp suspects(sorted) do
    uses = Map.new(sorted, fn {node, uses} -> {node.data.id, uses} end)

    for {%T{type: {:tuple, size}, data: %Expr{op: op}} = node, _uses} <- sorted,
        {name, opts} <- Map.get(@landmarks, {op, size}, []),
        earlier <- before([node], uses, @steps_back),
        %{type: {kind, _bits} = type, shape: {_, m, n} = shape} <- [Tensors.typespec(earlier)],
        kind in [:f, :bf] or (kind == :c and name != :svd),
        Tuple.product(shape) > 0 and (m == n or name in [:qr, :svd]),
        uniq: true,
        do: {name, opts, Nx.template(shape, type)}
  end

  defp before(_nodes, _uses, 0), do: []

  defp before(nodes, uses, steps) do
    operands = for node <- nodes, {operand, []} <- Map.get(uses, node.data.id, []), do: operand
    operands = Enum.uniq_by(operands, & &1.data.id)
    operands ++ before(operands, uses, steps - 1)
  end

  defp blocks({name, opts, template}, index) do
    %T{data: %Expr{args: [defaults | _]}} = usual = trace(name, opts, template)

    copies =
      for result <- Nodes.differentiated(usual),
          {_node, %{inputs: %{0 => input}, numbers: numbers}} <- Pattern.find(result, index, %{}),
          into: %{},
          do: {{input.data.id, options(defaults, numbers)}, input}

    for {{_id, others}, input} <- copies do
      block = if others == [], do: usual, else: trace(name, opts ++ others, template)
      Nodes.duplicate(update_in(block.data.args, &List.replace_at(&1, 1, [input])))
    end
  rescue
    # Nx 0.13 refuses some shapes, so the nodes cannot be its copy.
    ArgumentError -> []
  end

  # A copy that was made with another `:eps` or `:max_iter` differs in those numbers.
  defp options(defaults, numbers) do
    for {key, usual} <- Map.take(defaults, [:eps, :max_iter]),
        number = numbers[usual],
        do: {key, number}
  end

  defp trace(name, opts, template) do
    fun = &apply(Nx.LinAlg, name, if(opts == [], do: [&1], else: [&1, opts]))

    case Tracer.with_trace(fun, [template], [], fn _key, vars, trace, _opts -> trace.(vars) end) do
      %T{} = block -> block
      factors -> hd(elem(factors, 0).data.args)
    end
  end
end

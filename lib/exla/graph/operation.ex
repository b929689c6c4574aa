defmodule EXLA.Graph.Operation do
  @moduledoc false
  # An operation of StableHLO or CHLO, with its attributes as plain data under their own names.
  #
  # A `:composite` is ours. Its attributes say what it computes, and its one region, which uses the
  # operands directly, how. A pass may know a better way; otherwise the region takes its place.
  #
  # A custom call of one of our handlers has the attribute `:ours`, which is not printed. A product has
  # `ours: :exact` if its weights must not be narrowed.

  alias EXLA.StableHLO.Value

  @enforce_keys [:name, :operands, :results]
  defstruct @enforce_keys ++ [attributes: [], regions: [], source: nil]

  @type name :: atom()
  @type attributes :: [{atom() | String.t(), term()}]
  @typedoc "A kernel computes, and has a name for profiles. The runtime's handlers serve a run."
  @type ours :: {:kernel, String.t()} | :runtime | :exact
  @type t :: %__MODULE__{
          name: name(),
          operands: [Value.t()],
          results: [Value.t()],
          attributes: attributes(),
          regions: [EXLA.Graph.Region.t()],
          source: EXLA.Graph.Source.t() | nil
        }

  @doc "Whether it has to run even if its results are unused."
  @spec effects?(t()) :: boolean()
  def effects?(%{name: :after_all}), do: false

  def effects?(operation) do
    Enum.any?(operation.results, &(&1.typespec.type == :token)) or
      operation.attributes[:has_side_effect] not in [nil, false] or
      Enum.any?(operation.regions, fn region -> Enum.any?(region.operations, &effects?/1) end)
  end

  @doc "Whether it calls a handler of another library."
  @spec foreign?(t()) :: boolean()
  def foreign?(operation),
    do: operation.name == :custom_call and operation.attributes[:ours] == nil

  @doc "The name of the kernel of ours that it calls, or `nil`."
  @spec kernel(t()) :: String.t() | nil
  def kernel(operation) do
    case operation.attributes[:ours] do
      {:kernel, name} -> name
      _other -> nil
    end
  end

  @doc "Its operands, and every value that its regions use."
  @spec inputs(t()) :: [Value.t()]
  def inputs(operation) do
    operation.operands ++
      Enum.flat_map(operation.regions, fn region ->
        Enum.flat_map(region.operations, &inputs/1) ++ region.results
      end)
  end

  @doc "As in a message."
  @spec describe(t()) :: String.t()
  def describe(operation) do
    show = &inspect(&1, limit: 10, printable_limit: 40, charlists: :as_lists)
    "#{operation.name} of #{show.(operation.operands)} with #{show.(operation.attributes)}"
  end
end

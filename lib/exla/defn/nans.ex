defmodule EXLA.Defn.Nans do
  @moduledoc false
  # The option `:debug_nans`, as far as a program has it.
  #
  # To check each operation would keep them all from being fused, and a model from compiling. But a NaN
  # spreads, so it is enough to look where one can vanish, and at the results. Only if one is seen
  # there does `EXLA.Defn.Nans.Search` find out where it came from.

  import EXLA.Compat, only: [is_hook: 1]

  alias EXLA.Compat
  alias EXLA.Defn.Nodes
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.Value
  alias Nx.Defn.Expr
  alias Nx.Tensor, as: T

  defstruct seen?: nil, checked: MapSet.new()

  @typedoc "Whether a NaN has been seen since the last alarm, and the values that have been looked at."
  @type t :: %__MODULE__{seen?: Value.t() | nil, checked: MapSet.t(Value.t())}

  @callback_name "a NaN"

  @doc "The callback that a watched program needs."
  @spec callback() :: {String.t(), :nan}
  def callback, do: {@callback_name, :nan}

  @doc "Calls a function that runs a watched program, and returns `:nan` if its alarm ends that."
  @spec until_alarm((-> result)) :: {:ok, result} | :nan when result: term()
  def until_alarm(run) do
    {:ok, run.()}
  catch
    :throw, __MODULE__ -> :nan
  end

  @doc "What that callback does."
  @spec alarm([]) :: no_return()
  def alarm([]), do: throw(__MODULE__)

  @doc "The operands of a node in which a NaN could vanish, or leave for Elixir."
  @spec suspects(T.t()) :: [T.t()]
  def suspects(node) do
    # The arguments are checked before the run.
    for %T{data: %Expr{op: op, context: context}} = operand <- absorbed(node),
        float?(operand) and op != :constant and {op, context} != {:parameter, :root},
        do: operand
  end

  defp absorbed(%T{data: %Expr{op: op}} = node) when is_hook(op),
    do: Nodes.leaves(Compat.hook(node).shown)

  defp absorbed(%T{data: %Expr{op: op}} = node) when op in [:select, :runtime_call],
    do: Nodes.operands(node)

  defp absorbed(node), do: if(float?(node), do: [], else: Nodes.operands(node))

  @spec float?(T.t()) :: boolean()
  def float?(%T{type: {kind, _bits}}), do: kind not in [:s, :u, :tuple]

  @doc "Adds the check of these values to the program."
  @spec check(t(), [Value.t()]) :: t()
  def check(watch, values) do
    for value <- Enum.uniq(values), value not in watch.checked, reduce: watch do
      %{seen?: seen?, checked: checked} ->
        seen? = if seen?, do: HLO.bitwise_or(seen?, any_nan(value)), else: any_nan(value)
        %__MODULE__{seen?: seen?, checked: MapSet.put(checked, value)}
    end
  end

  defp any_nan(x) do
    none = HLO.constant(false, {:pred, 8})
    HLO.reduce(HLO.compare(x, :ne, x), none, Value.axes(x), &HLO.bitwise_or/2)
  end

  @doc "Adds a callback that ends the run if the checks so far have seen a NaN."
  @spec settle(t()) :: t()
  def settle(%__MODULE__{seen?: nil} = watch), do: watch

  def settle(watch) do
    HLO.branch(watch.seen?, fn -> HLO.callback(@callback_name, [], []) end, fn -> [] end)
    %{watch | seen?: nil}
  end
end

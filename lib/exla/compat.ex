defmodule EXLA.Compat do
  @moduledoc false
  # Everything that differs between Nx 0.13 and Nx 1.x.

  alias Nx.Defn.Expr
  alias Nx.Tensor, as: T

  @doc "0.13 calls a side effect `:hook`, and 1.x `:io_call`."
  defguard is_hook(op) when op in [:hook, :io_call]

  @doc """
  The container that a hook passes on, the one that it shows its function, and its name and own
  function, either of which may be `nil`. The containers differ only with the tokens of 0.13.
  """
  @spec hook(T.t()) :: %{
          passed: Nx.Container.t(),
          shown: Nx.Container.t(),
          name: atom(),
          fun: function() | nil
        }
  def hook(%T{data: %{args: [passed, spec | _]}}) do
    {shown, spec} =
      case spec do
        {:token_hook, shown, spec} -> {shown, spec}
        spec -> {passed, spec}
      end

    case spec do
      {:fn, fun} -> %{passed: passed, shown: shown, name: nil, fun: fun}
      {:named, name, fun} -> %{passed: passed, shown: shown, name: name, fun: fun}
    end
  end

  @doc "Whether `hook/1` understands what a hook is to call."
  @spec hook_spec?(term()) :: boolean()
  def hook_spec?({:token_hook, _shown, spec}), do: hook_spec?(spec)
  def hook_spec?(spec), do: match?({:fn, _fun}, spec) or match?({:named, _name, _fun}, spec)

  @doc """
  Whether the gradient of a loop is one loop that runs forwards, as in 0.13. It is tried once,
  since Nx was mended between two versions.
  """
  @spec loop_gradients_run_forwards?() :: boolean()
  def loop_gradients_run_forwards? do
    with nil <- :persistent_term.get(__MODULE__, nil) do
      x = Expr.parameter(:root, {:f, 32}, {}, 0)
      state = Expr.parameter(x, :while, 0)
      loop = &Expr.while(&1, :root, state, Nx.is_nan(state), Nx.exp(state))
      differentiate = fn -> Nx.Defn.Grad.transform(x, loop, & &1) end
      {_value, gradient} = Nx.with_default_backend(Nx.BinaryBackend, differentiate)
      tap(loops(gradient) == 1, &:persistent_term.put(__MODULE__, &1))
    end
  end

  defp loops(%T{data: %Expr{op: op}} = node) do
    own = if op == :while, do: 1, else: 0
    elem(Nx.Defn.Tree.apply_args(node, own, &{&1, &2 + loops(&1)}), 1)
  end

  @doc "Only 1.x has donation."
  @spec donatable?(T.t()) :: boolean()
  def donatable?(tensor), do: Map.get(tensor, :donatable?, false)

  @spec not_donatable(T.t()) :: T.t()
  def not_donatable(tensor), do: Map.replace(tensor, :donatable?, false)
end

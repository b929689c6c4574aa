defmodule EXLA.Compat do
  @moduledoc false
  # Everything that differs between Nx 0.13 and Nx 1.x.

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

  @doc "Only 1.x has donation."
  @spec donatable?(T.t()) :: boolean()
  def donatable?(tensor), do: Map.get(tensor, :donatable?, false)

  @spec not_donatable(T.t()) :: T.t()
  def not_donatable(tensor), do: Map.replace(tensor, :donatable?, false)
end

defmodule EXLA.Reloads do
  @moduledoc false
  # Tells when loaded code has been replaced, as by `recompile()` in IEx or by an upgrade.
  # Nothing tells which modules a trace has called, so any change makes every trace stale.
  #
  # All loading goes through the code server. So while that has not run, nothing has changed.

  use GenServer

  # The atomics: the code server's reductions when the modules were last compared, and the generation.
  @compared 1
  @generation 2

  @typep versions :: %{module() => binary()}

  @doc "A number that changes with each replacement."
  @spec generation() :: non_neg_integer()
  def generation do
    {code_server, facts} = :persistent_term.get(__MODULE__)

    if reductions(code_server) != :atomics.get(facts, @compared),
      do: GenServer.call(__MODULE__, :compare, :infinity)

    :atomics.get(facts, @generation)
  end

  defp reductions(pid), do: elem(:erlang.process_info(pid, :reductions), 1)

  @spec start_link(term()) :: GenServer.on_start()
  def start_link(_options), do: GenServer.start_link(__MODULE__, nil, name: __MODULE__)

  @impl true
  @spec init(nil) :: {:ok, versions()}
  def init(nil) do
    facts = :atomics.new(2, [])
    # After a restart, no earlier one must come up again.
    :atomics.put(facts, @generation, :erlang.unique_integer([:monotonic, :positive]))
    :persistent_term.put(__MODULE__, {Process.whereis(:code_server), facts})
    {:ok, %{}}
  end

  @impl true
  @spec handle_call(:compare, GenServer.from(), versions()) :: {:reply, :ok, versions()}
  def handle_call(:compare, _from, known) do
    {code_server, facts} = :persistent_term.get(__MODULE__)
    reductions = reductions(code_server)

    known =
      if reductions == :atomics.get(facts, @compared), do: known, else: compare(known, facts)

    :atomics.put(facts, @compared, reductions)
    {:reply, :ok, known}
  end

  defp compare(known, facts) do
    replaced = for {module, md5} <- known, version(module) != md5, do: module

    if Enum.any?(replaced, &(not temporary?(&1))),
      do: :atomics.put(facts, @generation, :erlang.unique_integer([:monotonic, :positive]))

    known = Map.drop(known, replaced)

    for module <- :erlang.loaded(),
        not is_map_key(known, module),
        md5 = version(module),
        into: known,
        do: {module, md5}
  end

  defp version(module) do
    :erlang.get_module_info(module, :md5)
  rescue
    ArgumentError -> nil
  end

  # Elixir runs each file and each module's body in one of these.
  defp temporary?(module), do: String.starts_with?(Atom.to_string(module), "elixir_compiler_")
end

defmodule EXLA.CudaCase do
  @moduledoc "Tests that compile for an H100, with no GPU. They install the plugin and its compiler."

  use ExUnit.CaseTemplate

  alias EXLA.{DryRun, StableHLO}

  @compile {:no_warn_undefined, [EXLA, Mix.Exla.Accelerator]}

  using do
    quote do
      import EXLA.Case, warn: false
      import EXLA.CudaCase, warn: false

      alias EXLA.{DryRun, Ops, Typespec}, warn: false
      alias EXLA.StableHLO, as: HLO, warn: false

      @moduletag :cuda_compile
      @moduletag timeout: 1_800_000
    end
  end

  def plugin do
    with nil <- :persistent_term.get(__MODULE__, nil) do
      env = Map.put(System.get_env(), "EXLA_CUDA_LIBRARIES", "compiler")
      entry = Mix.Exla.Accelerator.fetch("cuda13", Application.app_dir(:exla, "priv"), env)
      path = Path.join(entry, "jax_plugins/xla_cuda13/xla_cuda_plugin.so")
      tap(path, &:persistent_term.put(__MODULE__, &1))
    end
  end

  @doc "Compiles what `fun` builds for CUDA, and returns the dry run, with its HLO."
  def for_h100(typespecs, fun, opts \\ []) do
    {building, opts} = Keyword.split(opts, [:donate, :mesh, :shardings])
    text = StableHLO.program(typespecs, fun, [platform: :cuda] ++ building)
    checked(DryRun.compile(text, [plugin_path: plugin(), hlo: true] ++ opts))
  end

  @doc "The same for a function of Nx."
  def nx_for_h100(fun, args, opts \\ []),
    do: checked(EXLA.dry_run(fun, args, [plugin_path: plugin(), hlo: true] ++ opts))

  defp checked(dry_run) do
    ours = ~r/^exla_(?!host_|(svd|lu|cholesky|solve)$)/
    assert Enum.filter(targets(dry_run), &(&1 =~ ours)) == []
    dry_run
  end

  @doc "The custom calls in the optimised HLO."
  def targets(%DryRun{hlo: hlo}),
    do: for([_, name] <- Regex.scan(~r/custom_call_target="([^"]*)"/, hlo), uniq: true, do: name)

  @doc "Calls `compile` with each case, and fails with all that it raises for."
  def assert_all_compile(cases, compile) do
    attempt = fn {label, _} = each ->
      try do
        compile.(each) && []
      rescue
        error -> ["#{inspect(label)}: #{String.slice(Exception.message(error), 0, 300)}"]
      end
    end

    results = Task.async_stream(cases, attempt, timeout: :infinity, ordered: false)
    failures = Enum.flat_map(results, fn {:ok, failures} -> failures end)
    assert failures == [], Enum.join(failures, "\n")
  end
end

defmodule EXLA.Fuzz.Inventory do
  @moduledoc "The marks of `EXLA.Fuzz.Reach` that there are, as the product has them today."

  alias EXLA.{Passes, Target}
  alias EXLA.StableHLO, as: HLO

  @lib Path.expand("../../lib/exla", __DIR__)

  # `:disabled_passes` takes these too, but they rewrite no graph.
  @switches [:xla_options, :repairs]

  # Only a program on several devices has it.
  @undrawn [kernel: "exla_is_stopped"]

  @doc """
  Those that a program on the `:host` can meet, and those for `:elsewhere`.
  It counts calls in the whole VM, so nothing else may be compiled meanwhile.
  """
  def all do
    {ours, others} = Enum.split_with(Passes.names() -- @switches, &on_host?/1)
    forms = for form <- ~w(bf16 int8 int4 packed), do: {:weights, form}

    %{
      host: (Enum.map(ours, &{:pass, &1}) ++ kernels() ++ forms) -- @undrawn,
      elsewhere: Enum.map(others, &{:pass, &1}) ++ @undrawn
    }
  end

  defp on_host?(name) do
    names = Passes.names() -- @switches
    passes_run(names -- [name]) > passes_run(names)
  end

  defp passes_run(disabled) do
    functions =
      for module <- Application.spec(:exla, :modules), pass?(module), do: {module, :run, 2}

    Enum.each(functions, &:erlang.trace_pattern(&1, true, [:call_count]))
    scalar = EXLA.Typespec.tensor({:f, 32}, {})
    HLO.program([scalar], & &1, target: Target.new(:host), disabled_passes: disabled)
    counts = for function <- functions, do: elem(:erlang.trace_info(function, :call_count), 1)
    Enum.each(functions, &:erlang.trace_pattern(&1, false, [:call_count]))
    Enum.sum(counts)
  end

  defp pass?(module), do: {:behaviour, [EXLA.Pass]} in module.module_info(:attributes)

  # A handler that only old dumps call is left out, since no pass names it.
  defp kernels do
    named =
      for path <- Path.wildcard("#{@lib}/passes/**/*.ex"),
          [_literal, target] <- Regex.scan(~r/"(exla_\w+)"/, File.read!(path)),
          uniq: true,
          do: target

    Enum.map(named ++ decompositions(), &{:kernel, &1})
  end

  defp decompositions do
    ~w(exla_svd exla_lu exla_determinant exla_cholesky exla_solve) ++
      for name <- ~w(qr eigh),
          type <- ~w(f16 bf16 f32 f64 c64 c128),
          do: "#{name}_cpu_custom_call_#{type}"
  end
end

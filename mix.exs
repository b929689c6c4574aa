Code.require_file("native/build/mix_compiler.exs", __DIR__)

defmodule EXLA.MixProject do
  use Mix.Project

  # Without Hex, this placeholder is never fetched, but has us compiled after a consumer's own Nx.
  @nx_placeholder if Mix.Project.get(), do: [{:nx, path: "no-hex", optional: true}], else: []

  def project do
    [
      app: :exla,
      version: "0.13.1",
      elixir: "~> 1.17",
      compilers: [:exla] ++ Mix.compilers(),
      elixirc_paths:
        ["lib/runtime"] ++ if(nx?(), do: ["lib/nx"], else: []) ++ test_support(Mix.env()),
      consolidate_protocols: Mix.env() != :test,
      test_pattern: if(nx?(), do: "*_test.exs", else: "{runtime,examples}/*_test.exs"),
      deps:
        if(hex?(),
          do: [nx: "~> 0.13 or ~> 1.0", telemetry: "~> 0.4 or ~> 1.0"],
          else: @nx_placeholder
        )
    ]
  end

  def application do
    optional = if hex?(), do: [], else: [nx: :optional]
    [mod: {EXLA.Application, []}, extra_applications: [:logger, :crypto] ++ optional]
  end

  defp test_support(:test), do: ["test/support"]
  defp test_support(_env), do: []

  defp hex?, do: Code.ensure_loaded?(Hex)
  defp nx?, do: hex?() or :code.which(Nx) != :non_existing
end

Code.require_file("native/build/mix_compiler.exs", __DIR__)

defmodule EXLA.MixProject do
  use Mix.Project

  # Without Hex, this placeholder is never fetched, but has us compiled after a consumer's own Nx.
  @nx_placeholder if Mix.Project.get(), do: [{:nx, path: "no-hex", optional: true}], else: []

  # The files and folders of lib/exla that are compiled only with Nx, as is lib/exla.ex.
  @need_nx ~w(backend compat custom_call defn tensors)

  def project do
    [
      app: :exla,
      version: "0.15.0",
      elixir: "~> 1.17",
      name: "EXLA",
      description:
        "Google's XLA compiler as the compiler and backend of Nx, through PJRT and Rust",
      package: package(),
      docs: docs(),
      compilers: [:exla] ++ Mix.compilers(),
      elixirc_paths: sources() ++ test_support(Mix.env()),
      consolidate_protocols: Mix.env() != :test,
      prune_code_paths: not libraries?(),
      test_pattern: test_pattern(),
      deps: if(hex?(), do: deps(System.get_env()), else: @nx_placeholder)
    ]
  end

  def application do
    optional = if hex?(), do: [], else: [nx: :optional]
    [mod: {EXLA.Application, []}, extra_applications: [:logger] ++ optional]
  end

  # The variables are for testing. A library may ask for another Nx than the one that is under test.
  defp deps(env) do
    nx =
      case env do
        %{"EXLA_TEST_NX" => version} -> {:nx, version, override: true}
        %{} -> {:nx, "~> 0.13 or ~> 1.0"}
      end

    libraries =
      for name <- String.split(env["EXLA_TEST_LIBRARIES"] || ""),
          do: {String.to_atom(name), ">= 0.0.0", only: :test}

    [nx, {:telemetry, "~> 0.4 or ~> 1.0"}, {:ex_doc, "~> 0.38", only: :docs} | libraries]
  end

  defp package do
    [
      licenses: ["Apache-2.0"],
      links: %{"XLA" => "https://openxla.org/xla"},
      build_tools: ["mix", "cargo"],
      files:
        ~w(lib native docs examples mix.exs Cargo.toml Cargo.lock build.rs) ++
          ~w(README.md CHANGELOG.md LICENSE) ++ Path.wildcard("checksum-*.exs")
    ]
  end

  defp docs do
    [
      main: "readme",
      extras: ["README.md" | Path.wildcard("docs/*.{md,livemd}")] ++ ["CHANGELOG.md", "LICENSE"],
      # The README and the pages beside the charts reach them by different paths.
      assets: %{"docs/charts" => "charts", "./docs/charts" => "docs/charts"},
      groups_for_extras: [
        Guides: ~r/getting-started|serving|training|debugging|deploying/,
        Reference: ~r/docs/
      ],
      groups_for_modules: [
        Nx: [EXLA, EXLA.Backend, ~r/CustomCall/],
        Programs: ~r/StableHLO/,
        Runtime: ~r/^EXLA/
      ]
    ]
  end

  defp sources do
    if nx?(),
      do: ["lib"],
      else: ["lib/mix" | for(name <- without_nx(), do: "lib/exla/#{name}")]
  end

  defp without_nx do
    names = File.ls!(Path.expand("lib/exla", __DIR__))
    names |> Enum.reject(&(Path.rootname(&1) in @need_nx)) |> Enum.sort()
  end

  defp test_support(:test), do: ["test/support"]
  defp test_support(_env), do: []

  # The tests in test/nx cannot be compiled without Nx.
  defp test_pattern do
    folders = for path <- Path.wildcard("#{__DIR__}/test/*"), do: Path.basename(path)
    if nx?(), do: "*_test.exs", else: "{#{Enum.join(folders -- ["nx"], ",")}}/**/*_test.exs"
  end

  # What test/libraries tests is no dependency, so Mix would take it off the code path.
  defp libraries?, do: Enum.any?([Axon, Scholar.Options], &(:code.which(&1) != :non_existing))

  defp hex?, do: Code.ensure_loaded?(Hex)
  defp nx?, do: hex?() or :code.which(Nx) != :non_existing
end

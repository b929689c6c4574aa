Code.require_file("native/build/mix_compiler.exs", __DIR__)

defmodule EXLA.MixProject do
  use Mix.Project

  def project do
    [
      app: :exla,
      version: "0.13.1",
      elixir: "~> 1.17",
      compilers: [:exla] ++ Mix.compilers(),
      elixirc_paths: ["lib/runtime"] ++ test_support(Mix.env()),
      deps: []
    ]
  end

  def application do
    [mod: {EXLA.Application, []}, extra_applications: [:logger, :crypto]]
  end

  defp test_support(:test), do: ["test/support"]
  defp test_support(_env), do: []
end

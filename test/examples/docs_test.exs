Code.require_file("../../bench/support/charts.exs", __DIR__)

defmodule EXLA.DocsTest do
  use EXLA.Case, async: true

  alias EXLA.Test.Pretrained

  @pages ["README.md" | Path.wildcard("docs/*.{md,livemd}")]
  @libraries %{"docs/serving.md" => :bumblebee, "docs/training.md" => :axon}

  @models [
    minilm: "sentence-transformers/all-MiniLM-L6-v2",
    smollm: "HuggingFaceTB/SmolLM2-135M-Instruct"
  ]

  defp snippets(page) do
    for [code] <-
          Regex.scan(~r/^```elixir\n(.*?)^```/ms, File.read!(page), capture: :all_but_first),
        Code.ensure_loaded?(Nx) or not (code =~ "Nx."),
        do: code
  end

  for page <- @pages, File.read!(page) =~ "```elixir" do
    if library = @libraries[page], do: @tag(library)

    test "the Elixir in #{page} runs, from top to bottom" do
      {configuration, code} =
        Enum.split_with(snippets(unquote(page)), &String.starts_with?(&1, "config "))

      for text <- configuration,
          do: assert([_ | _] = Config.Reader.eval!(unquote(page), "import Config\n" <> text))

      assert {_output, 0} = in_new_vm(Enum.map_join(code, "\n", &runnable/1))
    end
  end

  # The VM has its dependencies already, and .ci/install tries Mix.install.
  defp runnable("Mix.install" <> arguments), do: "List.flatten" <> arguments

  defp runnable(code) do
    for {name, hub} <- @models, reduce: code do
      code ->
        String.replace(code, inspect({:hf, hub}), fn _ -> inspect(Pretrained.repository(name)) end)
    end
  end

  test "the charts show the figures of their tables" do
    assert [_overview, _ | _] = charts = Bench.Charts.of("docs/performance.md")
    assert Enum.sort(Enum.map(charts, &elem(&1, 0))) == Path.wildcard("docs/charts/*")

    for {path, svg} <- charts,
        do: assert(File.read!(path) == svg, "#{path} needs bench/charts.exs")
  end

  test "each link and each path in them leads somewhere" do
    for page <- @pages, text = File.read!(page) do
      for [_link, file | anchor] <- Regex.scan(~r/\]\(([\w\/.-]*)(?:#([\w-]+))?\)/, text) do
        target = File.read!(if file == "", do: page, else: Path.expand(file, Path.dirname(page)))

        for name <- anchor,
            do: assert(target =~ ~r/^#+ #{String.replace(name, "-", ".")}$/mi, "#{page}: #{name}")
      end

      for [path] <-
            Regex.scan(
              ~r/(?<![\w\/])(?:bench|bin|examples|lib|native|test|\.ci)\/[\w\/.*]*\w/,
              text
            ),
          do: assert(Path.wildcard(path, match_dot: true) != [], "#{page}: #{path}")
    end
  end
end

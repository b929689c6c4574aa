defmodule Mix.Exla.Package.Licenses do
  @moduledoc false
  # The licences of what an archive holds.

  @root Path.expand("../..", __DIR__)

  @spec write!(Path.t(), String.t()) :: :ok
  def write!(directory, target) do
    crates = crates(target)
    File.mkdir_p!(directory)
    File.cp!(Path.join(@root, "LICENSE"), Path.join(directory, "LICENSE"))

    for crate <- crates,
        source = Path.dirname(crate["manifest_path"]),
        file <- File.ls!(source),
        file =~ ~r/^(licen[cs]e|copying|copyright|notice|unlicense)/i do
      folder = Path.join([directory, "crates", "#{crate["name"]}-#{crate["version"]}"])
      File.mkdir_p!(folder)
      File.cp_r!(Path.join(source, file), Path.join(folder, file))
    end

    lines = for crate <- crates, do: "#{crate["name"]} #{crate["version"]}: #{crate["license"]}\n"

    File.write!(Path.join(directory, "NOTICE"), [
      File.read!(Path.join(__DIR__, "NOTICE")),
      "\n" | lines
    ])
  end

  defp crates(target) do
    cargo = fn arguments ->
      with {output, 0} <- System.cmd("cargo", arguments ++ ["--locked"], cd: @root), do: output
    end

    linked = cargo.(~w(tree --edges normal,no-proc-macro --prefix none --target #{target}))

    for %{"source" => source} = crate <-
          :json.decode(cargo.(~w(metadata --format-version 1 --filter-platform #{target})))[
            "packages"
          ],
        source != :null and String.contains?(linked, "\n#{crate["name"]} v#{crate["version"]}"),
        do: crate
  end
end

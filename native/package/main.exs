# The command line of bin/package.
Mix.start()
Code.require_file("../../mix.exs", __DIR__)
for file <- ~w(toolchain licenses), do: Code.require_file("#{file}.exs", __DIR__)

defmodule Mix.Exla.Package do
  @moduledoc false

  alias Mix.Exla.{Archive, Cargo, Files}
  alias Mix.Exla.Package.{Licenses, Toolchain}

  @spec main([String.t()]) :: :ok
  def main(argv) do
    {opts, asked} = OptionParser.parse!(argv, strict: [out: :string, checksums_only: :boolean])
    {out, own} = {Path.expand(opts[:out] || "dist"), Mix.Exla.System.target!(%{})}
    possible = Toolchain.targets(own)

    for target <- asked -- possible,
        do:
          Mix.raise("this machine builds for #{Enum.join(possible, " and ")}, not for #{target}")

    File.mkdir_p!(out)
    targets = if asked == [] and !opts[:checksums_only], do: possible, else: asked
    Enum.each(targets, &package(&1, Toolchain.for!(&1, own), out))
    write_checksums(out)
  rescue
    error in [Mix.Error, OptionParser.ParseError] ->
      Mix.shell().error(error.message)
      exit({:shutdown, 1})
  end

  defp package(target, toolchain, out) do
    archive = Path.join(out, Archive.name(Mix.Project.config()[:version], target))
    contents = "#{archive}.contents"
    File.rm_rf!(contents)

    Files.build!(contents, fn directory ->
      for {name, built} <- build(toolchain) do
        [strip | flags] = toolchain.strip
        {_output, 0} = System.cmd(strip, flags ++ ["-o", Path.join(directory, name), built])
        File.chmod!(Path.join(directory, name), 0o755)
      end

      Licenses.write!(Path.join(directory, "licenses"), target)
      File.write!(Path.join(directory, "SOURCES"), Archive.sources())
    end)

    files =
      for name <- Enum.sort(File.ls!(contents)),
          do: {to_charlist(name), to_charlist(Path.join(contents, name))}

    :ok = :erl_tar.create(archive, files, [:compressed, uid: 0, gid: 0])
    File.rm_rf!(contents)
    Mix.shell().info("#{archive}: #{div(File.stat!(archive).size, 1_000_000)} MB")
  end

  # Only the last step of each gets our linker, so the dependencies are those of an ordinary build.
  defp build(toolchain) do
    ~w(--lib --bin=exla_compiler --bin=exla_install)
    |> Enum.map_join(fn product ->
      Cargo.run!(
        toolchain.cargo,
        "rustc",
        [product | toolchain.arguments] ++ ["--" | toolchain.linking],
        toolchain.env
      )
    end)
    |> Cargo.artifacts!()
  end

  defp write_checksums(out) do
    entries =
      for name <- Enum.sort(File.ls!(out)),
          String.ends_with?(name, ".tar.gz"),
          do: ~s(  "#{name}" =>\n    "sha256:#{Archive.checksum(Path.join(out, name))}")

    File.write!(Path.join(out, Archive.checksums_name()), "%{\n#{Enum.join(entries, ",\n")}\n}\n")
  end
end

Mix.Exla.Package.main(System.argv())

# The command line of bin/kit.
for file <- ~w(../fuzz/load drawn timings), do: Code.require_file("#{file}.exs", __DIR__)

defmodule EXLA.Kit.Build do
  alias EXLA.Kit.{Drawn, Timings}
  alias Mix.Exla.{Accelerator, Files}

  @sources ~w(test/kit test/runtime test/fuzz test/fixtures test/reference/*.terms examples/support)
  @nx_sources ~w(test/nx test/libraries examples/nx.exs)
  @libraries ~w(nx complex telemetry axon polaris scholar nimble_options bumblebee jason)a
  @small_limit 50 * 1024 * 1024

  def main(argv) do
    case OptionParser.parse!(argv, strict: [small: :boolean, programs: :integer]) do
      {opts, [path]} -> build(Path.expand(path, System.fetch_env!("KIT_FROM")), opts)
      _other -> Mix.raise("usage: bin/kit [--small] [--programs COUNT] DIRECTORY")
    end
  end

  defp build(kit, opts) do
    if File.exists?(kit), do: Mix.raise("#{kit} exists already")

    Files.build!(kit, fn folder ->
      Enum.each([&otp/1, &elixir/1, &libraries/1, &tests/1], & &1.(folder))
      exla(Path.join(folder, "lib/exla"), opts[:small] == true)

      results = %{
        drawn: Drawn.on_host(1..Keyword.get(opts, :programs, 300)//1),
        model: Timings.on_host()
      }

      File.write!(
        Path.join(folder, "host_results"),
        :erlang.term_to_binary(results, [:compressed])
      )
    end)

    bytes =
      Enum.sum(for path <- Path.wildcard("#{kit}/**", match_dot: true), do: File.stat!(path).size)

    if opts[:small] && bytes >= @small_limit, do: Mix.raise("the small kit has #{bytes} bytes")

    IO.puts(
      "The kit has #{div(bytes, 1024 * 1024)} MiB. Copy it to the machine, and there run #{Path.basename(kit)}/run"
    )
  end

  defp otp(folder) do
    erts = "#{:code.root_dir()}/erts-#{:erlang.system_info(:version)}/bin"

    for name <- ~w(beam.smp erlexec erl_child_setup inet_gethost epmd),
        do: stripped("#{erts}/#{name}", "#{folder}/otp/erts/bin/#{name}")

    for name <- ~w(start.boot start_clean.boot no_dot_erlang.boot),
        do: copy("#{:code.root_dir()}/bin/#{name}", "#{folder}/otp/bin/#{name}")

    for app <- [:kernel, :stdlib, :compiler], do: application(app, "#{folder}/otp/lib")
    copy("test/kit/erl", "#{folder}/otp/bin/erl")

    # The C library is the machine's own.
    for [_line, name, path] <-
          Regex.scan(~r/(\S+) => (\S+)/, elem(System.cmd("ldd", ["#{erts}/beam.smp"]), 0)),
        not (name =~ ~r/^lib(c|m|dl|rt|pthread|util)\./),
        do: stripped(path, "#{folder}/libraries/#{name}")
  end

  defp elixir(folder) do
    copy("#{:code.lib_dir(:elixir)}/../../bin/elixir", "#{folder}/elixir/bin/elixir")
    for app <- [:elixir, :logger, :ex_unit], do: application(app, "#{folder}/elixir/lib")
  end

  defp application(app, libraries) do
    source = :code.lib_dir(app)

    for path <- Path.wildcard("#{source}/ebin/*.{beam,app}") do
      target = "#{libraries}/#{Path.basename(source)}/ebin/#{Path.basename(path)}"
      copy(path, target)

      with ".beam" <- Path.extname(path),
           {:ok, beam} <- Mix.Release.strip_beam(File.read!(path), compress: true),
           do: File.write!(target, beam)
    end
  end

  # They are not stripped, since Nx's doctests are read from its modules.
  defp libraries(folder) do
    for app <- @libraries,
        source = :code.lib_dir(app),
        nx?() and is_list(source),
        do: copy("#{source}/ebin", "#{folder}/lib/#{app}/ebin")
  end

  defp nx?, do: Code.ensure_loaded?(EXLA.Backend)

  defp tests(folder) do
    for pattern <- @sources ++ if(nx?(), do: @nx_sources, else: []),
        path <- Path.wildcard(pattern),
        do: copy(path, Path.join(folder, path))

    copy("test/kit/run", "#{folder}/run")
  end

  defp exla(target, small?) do
    priv = Application.app_dir(:exla, "priv")
    copy(Application.app_dir(:exla, "ebin"), "#{target}/ebin")

    for name <- Files.names(),
        not (small? and name == "host_plugin.so"),
        do: stripped("#{priv}/#{name}", "#{target}/priv/#{name}")

    env = Map.put_new(System.get_env(), "XLA_TARGET", "cuda13")
    unless small?, do: Accelerator.sync("#{target}/priv", env, &Files.link_or_copy!/2)
  end

  defp copy(source, target) do
    File.mkdir_p!(Path.dirname(target))
    File.cp_r!(source, target, dereference_symlinks: true)
  end

  defp stripped(source, target) do
    File.mkdir_p!(Path.dirname(target))
    {_output, 0} = System.cmd("strip", ["-o", target, source])
  end
end

EXLA.Kit.Build.main(System.argv())

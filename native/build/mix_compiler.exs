Code.require_file("accelerator.exs", __DIR__)

defmodule Mix.Tasks.Compile.Exla do
  @moduledoc false
  # Builds the NIF with cargo, and installs it and the plugins in the application's priv.
  # Cargo's target directory lies outside `_build`, so every Mix environment shares one build.

  use Mix.Task.Compiler

  @root Path.expand("../..", __DIR__)

  @impl true
  @spec run([String.t()]) :: {:ok | :noop, []}
  def run(_args) do
    messages = cargo_build!()
    priv = Path.join(Mix.Project.app_path(), "priv")
    File.mkdir_p!(priv)

    nif = path!(messages, ~S'"filenames":\["([^"]*libexla\.(?:so|dylib))"')
    plugin = path!(messages, ~S'\["INSTALLED_PLUGIN","([^"]*)"\]')

    programs =
      for name <- ~w(exla_compiler exla_install) do
        program = path!(messages, ~S'"executable":"([^"]*/' <> name <> ~S')"')
        install(program, Path.join(priv, name), &File.cp!/2)
      end

    installed = [
      Enum.any?(programs),
      install(nif, Path.join(priv, "libexla.so"), &File.cp!/2),
      install(plugin, Path.join(priv, "host_plugin.so"), &link_or_copy!/2),
      Mix.Exla.Accelerator.sync(priv, System.get_env(), &link_or_copy!/2)
    ]

    if Enum.any?(installed) and "lib" not in Mix.Project.config()[:elixirc_paths] do
      Mix.shell().info(
        "EXLA is built without Nx: add :nx to your dependencies for EXLA.Backend and EXLA.jit"
      )
    end

    if advice = Enum.any?(installed) && Mix.Exla.Accelerator.advice(priv, System.get_env()),
      do: Mix.shell().info(advice)

    {if(Enum.any?(installed), do: :ok, else: :noop), []}
  end

  defp cargo_build! do
    cargo =
      System.find_executable("cargo") ||
        Mix.raise("EXLA is built with Rust 1.91 or later, and cargo is not on the PATH")

    # Cargo's progress is worth seeing only when the build will take a while.
    built? = File.exists?(Path.join(Mix.Project.app_path(), "priv/libexla.so"))
    args = ~w(build --release --locked --message-format=json-render-diagnostics)

    case System.cmd(cargo, args ++ if(built?, do: ["--quiet"], else: []), cd: @root) do
      {messages, 0} -> messages
      {_messages, _status} -> Mix.raise("could not build EXLA's native library: see above")
    end
  end

  # Elixir 1.17 has no JSON parser, and a few paths are all that is needed.
  defp path!(messages, pattern) do
    case Regex.run(Regex.compile!(pattern), messages) do
      [_match, path] -> path
      nil -> Mix.raise("cargo's messages hold nothing like #{pattern}")
    end
  end

  # By rename: writing over a library crashes every VM that has it loaded.
  defp install(source, target, copy) do
    {_size, mtime} = stamp = stamp(source)

    if stamp(target) != stamp do
      staging = "#{target}.#{System.pid()}"
      File.rm(staging)
      copy.(source, staging)
      if stamp(staging) != stamp, do: File.touch!(staging, mtime)
      File.rename!(staging, target)
      true
    end
  end

  defp stamp(path) do
    with {:ok, stat} <- File.stat(path, time: :posix), do: {stat.size, stat.mtime}
  end

  # The plugin is 259 MB, and each environment has its own priv.
  defp link_or_copy!(source, target) do
    with {:ok, %{type: :regular}} <- File.lstat(source), :ok <- File.ln(source, target) do
      :ok
    else
      _symlink_or_other_filesystem -> File.cp!(source, target)
    end
  end
end

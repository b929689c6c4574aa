for file <- ~w(files system accelerator cargo download archive precompiled),
    do: Code.require_file("#{file}.exs", __DIR__)

defmodule Mix.Tasks.Compile.Exla do
  @moduledoc false
  # Installs the NIF, its programs and the plugins in the application's priv: from a precompiled
  # archive if there is one, and otherwise with cargo.

  use Mix.Task.Compiler

  alias Mix.Exla.{Accelerator, Cargo, Files, Precompiled}

  @impl true
  @spec run([String.t()]) :: {:ok | :noop, []}
  def run(_args) do
    {priv, env} = {Path.join(Mix.Project.app_path(), "priv"), System.get_env()}
    target = Mix.Exla.System.target!(env)
    File.mkdir_p!(priv)

    native? =
      with :from_source <- Precompiled.install(priv, target, Mix.Project.config()[:version], env),
           do:
             Files.install(Cargo.build!(quiet: File.exists?(Path.join(priv, "libexla.so"))), priv)

    changed? = Accelerator.sync(priv, env, &Files.link_or_copy!/2) or native?
    Files.protect!(priv)

    for text <- [changed? && without_nx(), changed? && Accelerator.advice(priv, env)],
        text,
        do: Mix.shell().info(text)

    {if(changed?, do: :ok, else: :noop), []}
  end

  defp without_nx do
    "lib" not in Mix.Project.config()[:elixirc_paths] and
      "EXLA is built without Nx: add :nx to your dependencies for EXLA.Backend and EXLA.jit"
  end
end

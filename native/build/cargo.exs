defmodule Mix.Exla.Cargo do
  @moduledoc false
  # Building from source. Cargo's target directory lies outside `_build`, so every Mix environment shares one build.

  @root Path.expand("../..", __DIR__)

  @doc "Cargo's progress is worth seeing only when the build will take a while, so it can be `:quiet`."
  @spec build!(keyword()) :: Mix.Exla.Files.set()
  def build!(opts) do
    cargo =
      System.find_executable("cargo") ||
        Mix.raise(
          "EXLA is built with Rust 1.91 or later, and cargo is not on the PATH. " <>
            "Install it, or set EXLA_PRECOMPILED_URL to where there is an archive for this system"
        )

    artifacts!(run!(cargo, "build", if(opts[:quiet], do: ["--quiet"], else: []), []))
  end

  @doc "Returns cargo's messages."
  @spec run!(Path.t(), String.t(), [String.t()], [{String.t(), String.t()}]) :: String.t()
  def run!(cargo, command, arguments, env) do
    always = ~w(--release --locked --message-format=json-render-diagnostics)

    case System.cmd(cargo, [command | always] ++ arguments, cd: @root, env: env) do
      {messages, 0} -> messages
      {_messages, _status} -> Mix.raise("could not build EXLA's native library: see above")
    end
  end

  @spec artifacts!(String.t()) :: Mix.Exla.Files.set()
  def artifacts!(messages) do
    %{
      "libexla.so" => path!(messages, ~S'"filenames":\["([^"]*libexla\.(?:so|dylib))"'),
      "exla_compiler" => path!(messages, ~S'"executable":"([^"]*/exla_compiler)"'),
      "exla_install" => path!(messages, ~S'"executable":"([^"]*/exla_install)"'),
      "host_plugin.so" => path!(messages, ~S'\["INSTALLED_PLUGIN","([^"]*)"\]')
    }
  end

  # Elixir 1.17 has no JSON parser, and a few paths are all that is needed.
  defp path!(messages, pattern) do
    case Regex.run(Regex.compile!(pattern), messages) do
      [_match, path] -> path
      nil -> Mix.raise("cargo's messages hold nothing like #{pattern}")
    end
  end
end

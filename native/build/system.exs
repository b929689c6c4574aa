defmodule Mix.Exla.System do
  @moduledoc false
  # Which system is being built for, by the name that Rust has for it.

  @doc """
  Raises at once where XLA cannot run. `TARGET_ARCH`, `TARGET_OS` and `TARGET_ABI`
  stand for the VM's own, as they do for `rustler_precompiled`.
  """
  @spec target!(%{String.t() => String.t()}, String.t()) :: String.t()
  def target!(env, own \\ List.to_string(:erlang.system_info(:system_architecture))) do
    arch = with "arm64" <- env["TARGET_ARCH"] || hd(String.split(own, "-")), do: "aarch64"
    {os, abi} = {env["TARGET_OS"] || own, env["TARGET_ABI"] || own}

    cond do
      os =~ ~r/win32|windows|mingw/ ->
        Mix.raise(
          "EXLA does not run on Windows, since XLA has no plugin for it. Use WSL 2, with Ubuntu or Debian"
        )

      os =~ "darwin" ->
        "#{arch}-apple-darwin"

      os =~ "linux" and abi =~ "musl" and env["EXLA_HOST_PLUGIN"] in [nil, ""] ->
        Mix.raise(
          "EXLA does not run on musl, as in Alpine, since XLA's plugin needs glibc 2.28 or later. " <>
            "Use an image that is based on Debian or Ubuntu, such as elixir:slim"
        )

      os =~ "linux" ->
        "#{arch}-unknown-linux-#{if abi =~ "musl", do: "musl", else: "gnu"}"

      true ->
        own
    end
  end
end

defmodule EXLA.FFI do
  @moduledoc """
  Makes the XLA FFI handlers of a shared library available to programs.

  A program calls one with `EXLA.StableHLO.Control.custom_call/4`, or through `EXLA.CustomCall`.
  `examples/custom_call.exs` builds and runs one. A library is native code in the VM: it is never
  unloaded, and if it crashes, so does the VM.
  """

  alias EXLA.{Client, NIF}

  @doc """
  Loads a library, once. Handlers that it registers itself, with `XLA_FFI_REGISTER_HANDLER`,
  become available on the host. A failure is an `ArgumentError` with the loader's text.
  """
  @spec load_dylib(Path.t()) :: :ok
  def load_dylib(path) do
    # The library looks for XLA's table among our symbols, and we have it once there is a client.
    Client.fetch!(:host)
    NIF.library_share(Application.app_dir(:exla, "priv/libexla.so"))
    NIF.library_load(locate(path))
  end

  @doc """
  Registers the handler that the library exports as `symbol` under the name `target`.

  That is for every client of the platform of `:client`, by default `:host`. Registering the same
  handler again does nothing, and another under the same name raises.
  """
  @spec register(String.t(), Path.t(), String.t(), keyword()) :: :ok
  def register(target, path, symbol, opts \\ []) do
    for name <- [target, symbol],
        not (is_binary(name) and String.valid?(name)),
        do: raise(ArgumentError, "expected a name to be a string, got: #{inspect(name)}")

    client = Client.fetch!(Keyword.validate!(opts, client: :host)[:client])
    load_dylib(path)
    NIF.library_register(client.ref, target, locate(path), symbol)
  end

  # The loader looks for a bare name only where the system keeps libraries.
  defp locate(path) do
    path = NIF.path!(path)
    if File.exists?(path), do: Path.expand(path), else: path
  end
end

defmodule EXLA.Settings do
  @moduledoc false
  # The keys of `config :exla` that hold a plain value. Each is checked where it is used.

  @bytes 0..0xFFFF_FFFF_FFFF

  @defaults [
    add_backend_on_inspect: true,
    cache_bytes: nil,
    cache_size: 2048,
    check_recompilation: :infinity,
    compile_timeout: :infinity,
    direct: true,
    disk_cache: true,
    disk_cache_size: 2 ** 30
  ]

  @spec keys() :: [atom()]
  def keys,
    do:
      Keyword.keys(@defaults) ++
        ~w(clients default_client preferred_clients disabled_passes precompiled_url)a

  @spec get!(atom()) :: term()
  for {key, default} <- @defaults do
    def get!(unquote(key)),
      do: check!(unquote(key), :application.get_env(:exla, unquote(key), unquote(default)))
  end

  defp check!(key, value) do
    if expected = complaint(key, value), do: refuse(key, expected, value), else: value
  end

  defp complaint(key, value)
       when key in [:add_backend_on_inspect, :direct] and not is_boolean(value),
       do: "a boolean"

  defp complaint(:cache_bytes, nil), do: nil

  defp complaint(key, value)
       when key in [:cache_bytes, :cache_size, :disk_cache_size] and value not in @bytes,
       do: "a non-negative integer"

  defp complaint(:check_recompilation, value) when value != :infinity and value not in @bytes,
    do: "a count or :infinity"

  defp complaint(:compile_timeout, value) when value != :infinity and value not in 0..0xFFFF_FFFF,
    do: "milliseconds or :infinity"

  defp complaint(:disk_cache, value) when not is_boolean(value) and not is_binary(value),
    do: "a boolean or a path"

  defp complaint(_key, _value), do: nil

  @doc "Raises for a bad value of an option, which is named by its key or in words."
  @spec refuse(atom() | String.t(), String.t(), term()) :: no_return()
  def refuse(key, expected, found) when is_atom(key), do: refuse(inspect(key), expected, found)

  def refuse(what, expected, found),
    do: raise(ArgumentError, "expected #{what} to be #{expected}, got: #{inspect(found)}")
end

defmodule EXLA.Client.Connection do
  @moduledoc false
  # From a name in the configuration to a plugin's client.

  require Logger

  alias EXLA.{NIF, Target}
  alias EXLA.Client.{Config, Platform, Plugin}

  @doc "Connects to the devices, and returns the fields of their `EXLA.Client`."
  @spec open!(atom()) :: keyword()
  def open!(name) do
    options = Config.options!(name)
    Config.warn(name)
    ref = Platform.connect!(options)
    count = length(NIF.client_devices(ref))

    unless options[:default_device_id] in 0..(count - 1)//1 do
      raise ArgumentError,
            ":default_device_id must be a number between 0 and #{count - 1}, " <>
              "got: #{inspect(options[:default_device_id])}"
    end

    [
      ref: ref,
      name: name,
      device_count: count,
      target:
        Map.update!(
          Target.new(options[:platform]),
          :vector_math?,
          &(&1 and NIF.has_vector_math())
        ),
      plugin: Plugin.describe(ref, Platform.plugin!(options), options[:platform])
    ] ++ Keyword.take(options, [:platform, :default_device_id, :automatic_transfers, :async])
  end

  @doc """
  The name of the first of `:preferred_clients` that has a device. The client itself
  is tried, with `fetch`, because some devices admit only one.
  """
  @spec first_usable!((atom() -> struct())) :: atom()
  def first_usable!(fetch) do
    Enum.find(Config.preferred(), &usable?(&1, fetch)) ||
      raise ArgumentError, "none of the :preferred_clients has a device"
  end

  defp usable?(name, fetch) do
    options = Config.options!(name)

    Platform.always_present?(options) or
      (Platform.installed?(options) and is_struct(fetch.(name)))
  rescue
    error in RuntimeError ->
      Logger.warning("EXLA passes over the client #{inspect(name)}: #{error.message}")
      false
  end
end

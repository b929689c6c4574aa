defmodule EXLA.Test.Target do
  @moduledoc """
  The platform that the runtime's tests use, which `EXLA_TARGET` picks, with the plugin at
  `EXLA_TARGET_PLUGIN` if that is set.

  `pjrt_plugin` is the CPU plugin used as any other would be, with no shortcut for the host.
  """

  alias EXLA.Client

  def name, do: String.to_atom(System.get_env("EXLA_TARGET", "host"))

  def options(options) do
    if options[:platform] || options[:plugin_path],
      do: options,
      else: Keyword.merge(platform(name()), options)
  end

  defp platform(:pjrt_plugin) do
    [
      platform: :pjrt_plugin,
      plugin_path: plugin() || host_plugin(),
      device_type: "cpu",
      device_count: 1
    ]
  end

  defp platform(:host), do: []

  defp platform(name),
    do:
      [platform: name, preallocate: false] ++ if(plugin(), do: [plugin_path: plugin()], else: [])

  defp plugin, do: System.get_env("EXLA_TARGET_PLUGIN")
  defp host_plugin, do: Application.app_dir(:exla, "priv/host_plugin.so")

  def client, do: Client.fetch!(if name() == :host, do: :host, else: :target)

  def clients do
    counts = [target: 1, other_host: 1, scratch: 1, two_devices: 2, four_devices: 4]
    # The small kit has no plugin for the host.
    counts = if File.exists?(host_plugin()), do: counts, else: [{:host, 1} | counts]
    # The default client would take most of the GPU, which other VMs need too.
    counts = if name() == :cuda, do: [{:cuda, 1} | counts], else: counts
    for {name, count} <- counts, do: {name, options(device_count: count)}
  end

  @doc "Configures the tests' clients, and returns the tags that the platform cannot run."
  def configure do
    Application.put_env(:exla, :clients, clients())

    for {tag, false} <- [
          host: name() == :host,
          cpu: name() in [:host, :pjrt_plugin],
          host_plugin: File.exists?(host_plugin()),
          cuda: name() == :cuda,
          decompositions: name() in [:host, :cuda],
          host_io: name() in [:host, :pjrt_plugin, :cuda],
          no_gpu: not File.exists?("/dev/nvidiactl") and not File.exists?("/usr/local/cuda"),
          nesting: name() in [:host, :cuda],
          devices: Client.fetch!(:four_devices).device_count == 4
        ],
        do: tag
  end
end

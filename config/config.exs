import Config

if config_env() == :test do
  config :exla, :clients, two_devices: [device_count: 2], other_host: []
  config :exla, :add_backend_on_inspect, false
end

defmodule EXLA.Client do
  @moduledoc """
  A connection to the devices of one platform.

  Clients are named in the configuration, and each is built on first use:

      config :exla, :clients, quad: [platform: :host, device_count: 4]

  See [Configuration](configuration.md) for the options.
  """

  alias EXLA.{NIF, Pending, Transfer, Typespec}
  alias EXLA.Client.{Config, Connection, Feeds, Platform, Registry}

  @enforce_keys [:ref, :platform, :name, :device_count, :default_device_id, :automatic_transfers]
  defstruct @enforce_keys ++ [:target, :plugin, async: false]

  @type device_id :: non_neg_integer()
  @type platform :: :host | :cuda | :rocm | :tpu | :pjrt_plugin
  @type t :: %__MODULE__{
          ref: reference(),
          platform: platform(),
          name: atom(),
          device_count: pos_integer(),
          default_device_id: device_id(),
          automatic_transfers: boolean(),
          async: boolean(),
          target: EXLA.Target.t(),
          plugin: EXLA.Client.Plugin.t()
        }

  @doc """
  The `:default_client`, or else the first of `:preferred_clients` that has a device.

      iex> EXLA.Client.default_name()
      :host
  """
  @spec default_name() :: atom()
  def default_name do
    :application.get_env(:exla, :default_client, nil) || Registry.get(:default_name) ||
      Registry.put_new(:default_name, fn -> Connection.first_usable!(&fetch!/1) end)
  end

  @doc """
  Returns the client called `name`, and builds it if this is its first use.

      iex> EXLA.Client.fetch!(:host).platform
      :host
  """
  @spec fetch!(atom()) :: t()
  def fetch!(name) do
    built(name) ||
      Registry.put_new({:client, name}, fn -> struct!(__MODULE__, Connection.open!(name)) end)
  end

  defp built(name), do: Registry.get({:client, name})

  @doc """
  Refuses new work, cancels the runs in flight, and releases every buffer and executable,
  and then the client itself. It does not wait for a run that is busy computing.

  The client's old handles raise from then on, and the next `fetch!/1` builds a new one.
  Binaries that were read from its buffers stay valid.

      iex> client = EXLA.Client.fetch!(:scratch)
      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1>>, byte, client, 0)
      iex> EXLA.Client.stop(client)
      iex> EXLA.DeviceBuffer.deleted?(buffer)
      true
  """
  @spec stop(t() | atom()) :: :ok
  def stop(%__MODULE__{name: name, ref: ref}) do
    Registry.in_turn(fn ->
      # The name may have passed to a newer client, which is left alone.
      if match?(%{ref: ^ref}, built(name)), do: Registry.delete({:client, name})
      NIF.client_stop(ref)
    end)
  end

  def stop(name) when is_atom(name) do
    Registry.in_turn(fn ->
      if client = built(name), do: stop(client), else: Config.options!(name)
    end)

    :ok
  end

  # For when the application has stopped.
  @doc false
  @spec stop_all() :: :ok
  def stop_all do
    for %__MODULE__{ref: ref} <- Registry.clear(), do: NIF.client_stop(ref)
    :ok
  end

  @doc """
  Queues the values for one infeed operation on a device. The data is a binary or a list of them.

  It waits while the queue is full. See [Feeds, callbacks and concurrency](concurrency.md).

      iex> client = EXLA.Client.fetch!(:scratch)
      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> run = &EXLA.Executable.run(EXLA.Executable.compile(client, EXLA.StableHLO.program([], &1)), [[]])
      iex> EXLA.Client.to_infeed(client, 0, [{<<7>>, byte}])
      iex> [[fed]] = run.(fn [] -> EXLA.StableHLO.infeed([byte]) end)
      iex> EXLA.DeviceBuffer.read(fed)
      <<7>>
  """
  @spec to_infeed(t(), device_id(), [{bitstring() | [bitstring()], Typespec.t()}]) :: :ok
  def to_infeed(%__MODULE__{ref: ref} = client, device_id, values),
    do: Feeds.put(ref, check_device!(client, device_id), values)

  @doc """
  Waits for a value of each typespec from a device's outfeed, and sends `{ref, binary}`
  for each to `pid`, a process of this node.

  A value of another typespec raises, and stays in the queue.

      iex> client = EXLA.Client.fetch!(:scratch)
      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> run = &EXLA.Executable.run(EXLA.Executable.compile(client, EXLA.StableHLO.program([], &1)), [[]])
      iex> run.(fn [] -> EXLA.StableHLO.outfeed([EXLA.StableHLO.constant(7, {:u, 8})]) end)
      iex> EXLA.Client.from_outfeed(client, 0, [byte], self(), :result)
      iex> receive do: ({:result, data} -> data)
      <<7>>
  """
  @spec from_outfeed(t(), device_id(), [Typespec.t()], pid(), term()) :: :ok
  def from_outfeed(%__MODULE__{} = client, device_id, typespecs, pid, ref),
    do: Feeds.take(client.ref, check_device!(client, device_id), typespecs, pid, ref)

  @doc """
  The number of devices on each platform that has any. It reserves no device memory.

      iex> EXLA.Client.get_supported_platforms().host
      1
  """
  @spec get_supported_platforms() :: %{platform() => pos_integer()}
  def get_supported_platforms do
    for {name, _options} <- Config.clients(),
        name in Platform.names(),
        options = Config.options!(name),
        count = device_count(built(name), options),
        count > 0,
        into: %{},
        do: {options[:platform], count}
  end

  defp device_count(nil, options), do: Platform.count_devices(options)
  defp device_count(client, _options), do: client.device_count

  @doc """
  Describes each device.

      iex> [device | _] = EXLA.Client.devices(EXLA.Client.fetch!(:host))
      iex> {device.id, device.kind, "device" in device.memory_spaces}
      {0, "cpu", true}
  """
  @spec devices(t()) :: [%{id: device_id(), kind: String.t(), memory_spaces: [String.t()]}]
  def devices(%__MODULE__{ref: ref}), do: NIF.client_devices(ref)

  @doc """
  Lists, by device, the buffers that are neither collected, deallocated nor donated.

      iex> client = EXLA.Client.fetch!(:scratch)
      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1>>, byte, client, 0)
      iex> {EXLA.Client.live_buffers(client), EXLA.DeviceBuffer.deallocate(buffer)}
      {[%{device_id: 0, typespec: byte, bytes: 1}], :ok}
  """
  @spec live_buffers(t()) :: [
          %{device_id: device_id(), typespec: Typespec.t(), bytes: non_neg_integer()}
        ]
  def live_buffers(%__MODULE__{ref: ref}) do
    for {device_id, {type, shape}} <- NIF.client_live_buffers(ref) do
      typespec = %Typespec{type: type, shape: shape}
      %{device_id: device_id, typespec: typespec, bytes: Typespec.bytes(typespec)}
    end
  end

  @doc """
  The bytes in live buffers: now, at their peak, and on each device.

  `:packed` is the bytes in the copies of weights that the host's kernels keep in their own
  layouts. The other figures leave those out.

      iex> client = EXLA.Client.fetch!(:scratch)
      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1>>, byte, client, 0)
      iex> {EXLA.Client.get_memory_statistics(client).per_device, EXLA.DeviceBuffer.deallocate(buffer)}
      {%{0 => 1}, :ok}
  """
  @spec get_memory_statistics(t()) :: %{
          allocated: non_neg_integer(),
          peak: non_neg_integer(),
          packed: non_neg_integer(),
          per_device: %{device_id() => non_neg_integer()}
        }
  def get_memory_statistics(%__MODULE__{ref: ref}) do
    {bytes, peak} = NIF.client_memory(ref)
    per_device = bytes |> Enum.with_index(&{&2, &1}) |> Map.new()
    packed = NIF.client_packed_bytes(ref)
    %{allocated: Enum.sum(bytes), peak: peak, packed: packed, per_device: per_device}
  end

  @doc """
  Lowers the peak to what is allocated now.

      iex> client = EXLA.Client.fetch!(:scratch)
      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1>>, byte, client, 0)
      iex> EXLA.DeviceBuffer.deallocate(buffer)
      iex> EXLA.Client.reset_peak_memory(client)
      iex> EXLA.Client.get_memory_statistics(client).peak
      0
  """
  @spec reset_peak_memory(t()) :: :ok
  def reset_peak_memory(%__MODULE__{ref: ref}), do: NIF.client_reset_peak(ref)

  @doc """
  The same as `EXLA.DeviceBuffer.copy_to_device/3`.

      iex> client = EXLA.Client.fetch!(:scratch)
      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1>>, byte, client, 0)
      iex> EXLA.DeviceBuffer.read(EXLA.Client.copy_buffer_to_device(client, buffer, 0))
      <<1>>
  """
  @spec copy_buffer_to_device(t(), EXLA.DeviceBuffer.t(), device_id()) :: EXLA.DeviceBuffer.t()
  def copy_buffer_to_device(client, buffer, device_id), do: copy(client, buffer, device_id, nil)

  @doc false
  @spec copy(t(), EXLA.DeviceBuffer.t(), device_id(), String.t() | nil) :: EXLA.DeviceBuffer.t()
  def copy(%__MODULE__{} = client, %{ref: ref, typespec: typespec} = buffer, device_id, space) do
    ref = Transfer.local!(ref)
    device_id = check_device!(client, device_id)
    copy = fn -> NIF.buffer_copy(Pending.settled(ref), client.ref, device_id, space) end
    ref = Transfer.to_device(client, device_id, typespec, :copy, copy)
    %{buffer | ref: ref, client_name: client.name, device_id: device_id}
  end

  @doc """
  Lets the client's devices read a binary directly, until `dma_unmap/1` is given the reference that
  this returns, or that is garbage collected. Transfers from the binary then skip a copy on the host.

  It raises if the plugin cannot do that, as the CPU's cannot.
  """
  @spec dma_map(t(), binary()) :: reference()
  def dma_map(%__MODULE__{ref: ref}, data) when is_binary(data) and data != "",
    do: NIF.dma_map(ref, data)

  @doc "Undoes `dma_map/2`. Doing so again has no effect."
  @spec dma_unmap(reference()) :: :ok
  def dma_unmap(mapping) when is_reference(mapping), do: NIF.dma_unmap(mapping)

  @doc false
  @spec check_device!(t(), term()) :: device_id()
  def check_device!(%__MODULE__{device_count: count}, id) when id in 0..(count - 1)//1, do: id

  def check_device!(%__MODULE__{device_count: count, name: name}, id) when is_integer(count) do
    raise ArgumentError,
          "expected a device id between 0 and #{count - 1} " <>
            "for the client #{inspect(name)}, got: #{inspect(id)}"
  end

  def check_device!(client, _id),
    do: raise(ArgumentError, "expected a client, got: #{inspect(client)}")
end

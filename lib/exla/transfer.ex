defmodule EXLA.Transfer do
  @moduledoc false
  # What goes with each movement of data to or from a device: its memory, and its event.

  alias EXLA.{Memory, Telemetry, Typespec}

  @type direction :: :to_device | :to_host | :copy

  @doc "Returns the reference of the buffer that `allocate` makes on a device."
  @spec to_device(Memory.client(), non_neg_integer(), Typespec.t(), direction(), (-> reference())) ::
          reference()
  def to_device(client, device_id, typespec, direction, allocate) do
    timer = timer()
    ref = Memory.retrying(client, fn -> Typespec.bytes(typespec) end, allocate)
    bytes = Typespec.bytes(typespec)
    report(timer, client.name, device_id, direction, bytes)
    Memory.charge(bytes)
    ref
  end

  @spec timer() :: Telemetry.timer()
  def timer, do: Telemetry.start([:exla, :transfer])

  @spec report(Telemetry.timer(), atom(), non_neg_integer(), direction(), non_neg_integer()) ::
          :ok
  def report(nil, _client_name, _device_id, _direction, _bytes), do: :ok

  def report(timer, client_name, device_id, direction, bytes) do
    place = %{client: client_name, device_id: device_id, direction: direction}
    Telemetry.stop(timer, %{bytes: bytes}, place)
  end

  @doc "Returns a buffer's reference, unless it is of another node."
  @spec local!(reference()) :: reference()
  def local!(ref) when node(ref) == node(), do: ref

  def local!(ref) do
    raise ArgumentError,
          "the buffer lives on another node, #{inspect(node(ref))}. " <>
            "Call Nx.backend_transfer/1 on the tensor before sending it"
  end
end

defmodule EXLA.Pointer do
  @moduledoc """
  A buffer's memory, as other code or another process can reach it. It has the fields of
  `Nx.Pointer`. See [Devices and plugins](devices.md#pointers).

      iex> client = EXLA.Client.fetch!(:host)
      iex> typespec = EXLA.Typespec.tensor({:u, 8}, {3})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1, 2, 3>>, typespec, client, 0)
      iex> pointer = EXLA.Pointer.from_buffer(buffer, mode: :ipc)
      iex> EXLA.DeviceBuffer.read(EXLA.Pointer.to_buffer(pointer, typespec, client, 0))
      <<1, 2, 3>>
      iex> EXLA.DeviceBuffer.deallocate(buffer)
      :ok
  """

  alias EXLA.{Client, DeviceBuffer, NIF, Pending, Typespec}

  defstruct [:kind, :address, :handle, :data_size]

  @type t :: %__MODULE__{
          kind: :local | :ipc,
          address: non_neg_integer() | nil,
          handle: binary() | nil,
          data_size: pos_integer()
        }

  @doc """
  A pointer to the buffer's memory, which is valid for as long as the buffer is.

      iex> client = EXLA.Client.fetch!(:host)
      iex> pair = EXLA.Typespec.tensor({:u, 8}, {2})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1, 2>>, pair, client, 0)
      iex> %{kind: :local, data_size: 2} = EXLA.Pointer.from_buffer(buffer)
      iex> EXLA.DeviceBuffer.deallocate(buffer)
      :ok

  ## Options

    * `:mode` - `:local`, the default, for an `:address` in this process, or `:ipc` for a
      `:handle` that another process can open
    * `:permissions` - the mode of the shared memory object that `:ipc` makes on the host;
      `0o400` by default
  """
  @spec from_buffer(DeviceBuffer.t(), keyword()) :: t()
  def from_buffer(%DeviceBuffer{} = buffer, opts \\ []) do
    opts = Keyword.validate!(opts, mode: :local, permissions: 0o400)
    mode = opts[:mode]
    permissions = opts[:permissions]

    unless mode in [:local, :ipc],
      do: raise(ArgumentError, "expected :mode to be :local or :ipc, got: #{inspect(mode)}")

    unless permissions in 0..0o7777 do
      raise ArgumentError,
            ":permissions must be an integer in the range 0..0o7777, got: #{inspect(permissions)}"
    end

    pointer = %__MODULE__{kind: mode, data_size: Typespec.bytes(buffer.typespec)}

    case NIF.pointer_export(Pending.settled(DeviceBuffer.local_ref!(buffer)), mode, permissions) do
      {:local, address} -> %{pointer | address: address}
      {:ipc, handle} -> %{pointer | handle: handle}
    end
  end

  @doc """
  A buffer over the memory that `pointer` leads to, with no copy.

  The new buffer keeps that memory alive, unless it is a local address that other code
  allocated: then that code must, for as long as the buffer is used.

      iex> client = EXLA.Client.fetch!(:host)
      iex> pair = EXLA.Typespec.tensor({:u, 8}, {2})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1, 2>>, pair, client, 0)
      iex> twin = EXLA.Pointer.to_buffer(EXLA.Pointer.from_buffer(buffer), pair, client, 0)
      iex> {EXLA.DeviceBuffer.read(twin), EXLA.DeviceBuffer.read(buffer)}
      {<<1, 2>>, <<1, 2>>}
  """
  @spec to_buffer(t(), Typespec.t(), Client.t(), Client.device_id()) :: DeviceBuffer.t()
  def to_buffer(%__MODULE__{} = pointer, %Typespec{} = typespec, %Client{} = client, device_id) do
    Client.check_device!(client, device_id)

    if pointer.data_size !== Typespec.bytes(typespec) do
      raise ArgumentError,
            "invalid pointer data_size for shape: #{typespec} takes " <>
              "#{Typespec.bytes(typespec)} bytes, got: #{inspect(pointer.data_size)}"
    end

    client.ref
    |> NIF.pointer_import(device_id, typespec, target!(pointer))
    |> DeviceBuffer.from_ref(client, device_id, typespec)
  end

  defp target!(%{kind: :local, address: address}) when address in 0..0xFFFF_FFFF_FFFF_FFFF,
    do: {:local, address}

  defp target!(%{kind: :ipc, handle: handle}) when is_binary(handle), do: {:ipc, handle}

  defp target!(pointer) do
    raise ArgumentError,
          "expected a :local pointer with an :address or an :ipc one with a :handle, " <>
            "got: #{inspect(pointer)}"
  end
end

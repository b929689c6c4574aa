defmodule EXLA.DeviceBuffer do
  @moduledoc """
  An array on a device. It is freed when it is garbage collected, or by `deallocate/1`.

      iex> client = EXLA.Client.fetch!(:host)
      iex> typespec = EXLA.Typespec.tensor({:u, 8}, {3})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1, 2, 3>>, typespec, client, 0)
      iex> EXLA.DeviceBuffer.read(buffer)
      <<1, 2, 3>>
      iex> EXLA.DeviceBuffer.deallocate(buffer)
      :ok
      iex> EXLA.DeviceBuffer.deleted?(buffer)
      true

  ## Copies on the host

  A binary that starts at a multiple of 64 bytes is shared with its buffer, and any other
  is copied once. The VM seldom aligns a binary, but `read/2` and `from_file/5` do.
  A read of 4 KiB or more points into the buffer, and keeps that memory alive.
  Neither kind of binary ever changes: a program that would overwrite it gets a copy.
  """

  alias EXLA.{BinaryBuffer, Client, Memory, NIF, Transfer, Typespec}

  @enforce_keys [:ref, :client_name, :device_id, :typespec]
  defstruct [:ref, :client_name, :device_id, :typespec]

  @type t :: %__MODULE__{
          ref: reference(),
          client_name: atom(),
          device_id: Client.device_id(),
          typespec: Typespec.t()
        }

  # Placing this much takes microseconds, less than the hop to a dirty scheduler is worth.
  @small 16 * 1024
  # A shorter read is an ordinary binary.
  @copied_below 4096

  @doc "Puts `data` on a device."
  @spec place_on_device(bitstring(), Typespec.t(), Client.t(), Client.device_id()) :: t()
  def place_on_device(data, %Typespec{} = typespec, %Client{} = client, device_id) do
    bytes = BinaryBuffer.to_bytes!(data, typespec)

    create(client, device_id, typespec, fn ->
      if match?(%{host_memory?: true}, client.target) and byte_size(bytes) <= @small and
           not packed?(typespec),
         do: NIF.buffer_place_small(client.ref, device_id, typespec, bytes),
         else: NIF.buffer_place(client.ref, device_id, typespec, bytes)
    end)
  end

  @doc """
  Reads a file onto a device, with no binary in between.

  The data starts at the byte `:offset`, by default 0. The file may go on after it.
  """
  @spec from_file(Path.t(), Typespec.t(), Client.t(), Client.device_id(), keyword()) :: t()
  def from_file(path, %Typespec{} = typespec, %Client{} = client, device_id, opts \\ []) do
    offset = Keyword.validate!(opts, offset: 0)[:offset]

    unless offset in 0..0xFFFF_FFFF_FFFF_FFFF do
      raise ArgumentError, "expected :offset to be a number of bytes, got: #{inspect(offset)}"
    end

    create(client, device_id, typespec, fn ->
      NIF.buffer_from_file(client.ref, device_id, typespec, NIF.path!(path), offset)
    end)
  end

  @doc """
  Returns the first `size` bytes, or for a sub-byte type the first `size` elements.

  A `size` that is negative or too large means everything.
  """
  @spec read(t(), integer()) :: bitstring()
  def read(%__MODULE__{typespec: typespec} = buffer, size \\ -1) when is_integer(size) do
    ref = local_ref!(buffer)
    unit = if packed?(typespec), do: elem(typespec.type, 1), else: 8

    bits =
      if size < 0, do: Typespec.bits(typespec), else: min(size * unit, Typespec.bits(typespec))

    {bytes, timer} = {div(bits + 7, 8), Transfer.timer()}

    <<data::bitstring-size(^bits), _padding::bitstring>> =
      NIF.buffer_read_in_place(ref, bytes) || NIF.buffer_read(ref, bytes)

    Transfer.report(timer, buffer.client_name, buffer.device_id, :to_host, bytes)
    if bytes >= @copied_below, do: Memory.charge(bytes, ref)
    data
  end

  @doc "Copies the buffer to any device of any client."
  @spec copy_to_device(t(), Client.t(), Client.device_id()) :: t()
  def copy_to_device(%__MODULE__{} = buffer, client, device_id),
    do: Client.copy_buffer_to_device(client, buffer, device_id)

  @doc """
  Frees the buffer without waiting for garbage collection.

  A run or a read that is using it finishes first.
  """
  @spec deallocate(t()) :: :ok | :already_deallocated
  def deallocate(%__MODULE__{} = buffer) do
    if NIF.buffer_deallocate(local_ref!(buffer)), do: :ok, else: :already_deallocated
  end

  @doc "Whether the buffer has been deallocated or donated."
  @spec deleted?(t()) :: boolean()
  def deleted?(%__MODULE__{} = buffer), do: NIF.buffer_state(local_ref!(buffer)) != :live

  @doc "Whether the buffer shares the memory of the binary that it was made from."
  @spec zero_copy?(t()) :: boolean()
  def zero_copy?(%__MODULE__{} = buffer), do: NIF.buffer_zero_copy?(local_ref!(buffer))

  @doc false
  @spec from_ref(reference(), Client.t(), Client.device_id(), Typespec.t()) :: t()
  def from_ref(ref, %Client{name: name}, device_id, typespec) do
    %__MODULE__{ref: ref, client_name: name, device_id: device_id, typespec: typespec}
  end

  @doc false
  @spec local_ref!(t()) :: reference()
  def local_ref!(%__MODULE__{ref: ref}), do: Transfer.local!(ref)

  defp create(client, device_id, typespec, allocate) do
    Client.check_device!(client, device_id)

    client
    |> Transfer.to_device(device_id, typespec, :to_device, allocate)
    |> from_ref(client, device_id, typespec)
  end

  defp packed?(%Typespec{type: type}), do: match?({_kind, bits} when bits < 8, type)
end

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

  alias EXLA.{BinaryBuffer, Client, Memory, NIF, Pending, Transfer, Typespec}
  alias EXLA.DeviceBuffer.Chunks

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

  @doc """
  Puts `data` on a device.

      iex> client = EXLA.Client.fetch!(:host)
      iex> pair = EXLA.Typespec.tensor({:u, 8}, {2})
      iex> EXLA.DeviceBuffer.read(EXLA.DeviceBuffer.place_on_device(<<1, 2>>, pair, client, 0))
      <<1, 2>>
  """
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
  On its way to a GPU, no more than 16 MiB of it are in the host's memory.

      iex> client = EXLA.Client.fetch!(:host)
      iex> pair = EXLA.Typespec.tensor({:u, 8}, {2})
      iex> path = Path.join(System.tmp_dir!(), "weights-\#{System.pid()}")
      iex> File.write!(path, <<0, 1, 2>>)
      iex> buffer = EXLA.DeviceBuffer.from_file(path, pair, client, 0, offset: 1)
      iex> {EXLA.DeviceBuffer.read(buffer), File.rm(path)}
      {<<1, 2>>, :ok}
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
  Puts data on a device as it comes, from a list or a stream of binaries.

  Each chunk is on the device before the next is asked for, so the whole is never held twice.
  It raises on a device that cannot take chunks, such as a TPU.

      iex> client = EXLA.Client.fetch!(:host)
      iex> typespec = EXLA.Typespec.tensor({:u, 8}, {3})
      iex> buffer = EXLA.DeviceBuffer.from_chunks([<<1>>, <<2, 3>>], typespec, client, 0)
      iex> EXLA.DeviceBuffer.read(buffer)
      <<1, 2, 3>>
  """
  @spec from_chunks(Enumerable.t(binary()), Typespec.t(), Client.t(), Client.device_id()) :: t()
  def from_chunks(chunks, %Typespec{} = typespec, %Client{} = client, device_id) do
    create(client, device_id, typespec, fn ->
      Chunks.upload(NIF.upload_begin(client.ref, device_id, typespec), chunks)
    end)
  end

  @doc """
  Whether the run that makes the buffer is over. Only a client with
  [`async: true`](concurrency.md#asynchronous-clients) returns a buffer before that.

      iex> client = EXLA.Client.fetch!(:host)
      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> EXLA.DeviceBuffer.ready?(EXLA.DeviceBuffer.place_on_device(<<1>>, byte, client, 0))
      true
  """
  @spec ready?(t()) :: boolean()
  def ready?(%__MODULE__{} = buffer), do: not NIF.buffer_pending?(local_ref!(buffer))

  @doc """
  Returns the buffer once it is ready, or raises the failure of the run that was to make it.

  After `timeout` milliseconds it raises, and the run goes on.

      iex> client = EXLA.Client.fetch!(:host)
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1>>, EXLA.Typespec.tensor({:u, 8}, {}), client, 0)
      iex> buffer |> EXLA.DeviceBuffer.await() |> EXLA.DeviceBuffer.read()
      <<1>>
  """
  @spec await(t(), timeout()) :: t()
  def await(%__MODULE__{} = buffer, timeout \\ :infinity)
      when timeout == :infinity or timeout in 0..0xFFFF_FFFF do
    Pending.await(local_ref!(buffer), timeout)
    buffer
  end

  @doc """
  Returns the first `size` bytes, or for a sub-byte type the first `size` elements.

  A `size` that is negative or too large means everything.

      iex> client = EXLA.Client.fetch!(:host)
      iex> pair = EXLA.Typespec.tensor({:u, 8}, {2})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1, 2>>, pair, client, 0)
      iex> EXLA.DeviceBuffer.read(buffer, 1)
      <<1>>
  """
  @spec read(t(), integer()) :: bitstring()
  def read(%__MODULE__{typespec: typespec} = buffer, size \\ -1) when is_integer(size) do
    ref = local_ref!(buffer)
    unit = if packed?(typespec), do: elem(typespec.type, 1), else: 8

    bits =
      if size < 0, do: Typespec.bits(typespec), else: min(size * unit, Typespec.bits(typespec))

    bytes = div(bits + 7, 8)
    timer = Transfer.timer()

    <<data::bitstring-size(^bits), _padding::bitstring>> =
      NIF.buffer_read_in_place(ref, bytes) || NIF.buffer_read(Pending.settled(ref), bytes)

    Transfer.report(timer, buffer.client_name, buffer.device_id, :to_host, bytes)
    if bytes >= @copied_below, do: Memory.charge(bytes, ref)
    data
  end

  @doc """
  Copies the buffer to any device of any client.

      iex> client = EXLA.Client.fetch!(:host)
      iex> pair = EXLA.Typespec.tensor({:u, 8}, {2})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1, 2>>, pair, client, 0)
      iex> EXLA.DeviceBuffer.copy_to_device(buffer, EXLA.Client.fetch!(:other_host), 0).client_name
      :other_host
  """
  @spec copy_to_device(t(), Client.t(), Client.device_id()) :: t()
  def copy_to_device(%__MODULE__{} = buffer, client, device_id),
    do: Client.copy_buffer_to_device(client, buffer, device_id)

  @doc """
  Copies the buffer to one of the memory spaces that `EXLA.Client.devices/1` lists for its device.

  A GPU reads `"pinned_host"` memory at the full speed of its bus, so that is the place for weights
  that take turns on it. A run takes only buffers in `"device"` memory.

      iex> client = EXLA.Client.fetch!(:host)
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1>>, EXLA.Typespec.tensor({:u, 8}, {}), client, 0)
      iex> pinned = EXLA.DeviceBuffer.copy_to_memory_space(buffer, "pinned_host")
      iex> {EXLA.DeviceBuffer.memory_space(pinned), EXLA.DeviceBuffer.read(pinned)}
      {"pinned_host", <<1>>}
  """
  @spec copy_to_memory_space(t(), String.t()) :: t()
  def copy_to_memory_space(%__MODULE__{} = buffer, space) when is_binary(space) do
    unless String.valid?(space),
      do: raise(ArgumentError, "expected the name of a memory space, got: #{inspect(space)}")

    Client.copy(Client.fetch!(buffer.client_name), buffer, buffer.device_id, space)
  end

  @doc """
  The memory space that the buffer is in.

      iex> client = EXLA.Client.fetch!(:host)
      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> EXLA.DeviceBuffer.memory_space(EXLA.DeviceBuffer.place_on_device(<<1>>, byte, client, 0))
      "device"
  """
  @spec memory_space(t()) :: String.t()
  def memory_space(%__MODULE__{} = buffer),
    do: NIF.buffer_memory_space(Pending.settled(local_ref!(buffer)))

  @doc """
  Frees the buffer without waiting for garbage collection.

  A run or a read that is using it finishes first.

      iex> client = EXLA.Client.fetch!(:host)
      iex> pair = EXLA.Typespec.tensor({:u, 8}, {2})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1, 2>>, pair, client, 0)
      iex> {EXLA.DeviceBuffer.deallocate(buffer), EXLA.DeviceBuffer.deallocate(buffer)}
      {:ok, :already_deallocated}
  """
  @spec deallocate(t()) :: :ok | :already_deallocated
  def deallocate(%__MODULE__{} = buffer) do
    if NIF.buffer_deallocate(local_ref!(buffer)), do: :ok, else: :already_deallocated
  end

  @doc """
  Whether the buffer has been deallocated or donated.

      iex> client = EXLA.Client.fetch!(:host)
      iex> pair = EXLA.Typespec.tensor({:u, 8}, {2})
      iex> buffer = EXLA.DeviceBuffer.place_on_device(<<1, 2>>, pair, client, 0)
      iex> EXLA.DeviceBuffer.deleted?(buffer)
      false
  """
  @spec deleted?(t()) :: boolean()
  def deleted?(%__MODULE__{} = buffer), do: NIF.buffer_state(local_ref!(buffer)) != :live

  @doc """
  Whether the buffer shares the memory of the binary that it was made from.

      iex> client = EXLA.Client.fetch!(:host)
      iex> pair = EXLA.Typespec.tensor({:u, 8}, {2})
      iex> EXLA.DeviceBuffer.zero_copy?(EXLA.DeviceBuffer.from_chunks([<<1, 2>>], pair, client, 0))
      false
  """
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

defmodule EXLA.Memory do
  @moduledoc false
  # The VM's collector sees a buffer as a few words. So each process counts the device bytes that it
  # has come by, and collects its garbage when they outweigh the cost of doing so.

  alias EXLA.Memory.Garbage
  alias EXLA.{Cache, NIF}

  @type client :: %{:ref => reference(), :name => atom(), optional(atom()) => term()}

  @least 2 * 1024 * 1024
  @most 96 * 1024 * 1024
  @least_room 4 * 1024 * 1024

  # Collecting a byte of heap takes about as long as writing this many to a buffer.
  @bytes_per_heap_byte 16

  @doc "Notes that the calling process has been given buffers or binaries of this size."
  @spec charge(non_neg_integer()) :: :ok
  def charge(bytes) when is_integer(bytes) do
    left = Process.get(__MODULE__, @least) - bytes
    Process.put(__MODULE__, if(left > 0, do: left, else: collect()))
    :ok
  end

  @doc "For a read. The same buffer read again and again holds no more memory than once."
  @spec charge(non_neg_integer(), reference()) :: :ok
  def charge(bytes, ref) do
    id = :erlang.phash2(ref)
    if Process.put(EXLA.Memory.LastRead, id) == id, do: :ok, else: charge(bytes)
  end

  @doc """
  Before a run with results of this size. A training loop still holds its last state when it is given
  the next, so only a collection now lets the run use that memory again.
  """
  @spec make_room(non_neg_integer()) :: :ok
  def make_room(bytes) do
    if bytes >= @least_room and bytes >= Process.get(__MODULE__, @least) do
      :erlang.garbage_collect()
      # The VM releases what it has collected between two processes' turns.
      :erlang.yield()
    end

    :ok
  end

  defp collect do
    :erlang.garbage_collect()
    {_item, info} = Process.info(self(), :garbage_collection_info)
    (info[:recent_size] * 8 * @bytes_per_heap_byte) |> max(@least) |> min(@most)
  end

  @doc """
  Calls `allocate`. If memory runs out before that has had any effect, it collects garbage, drops
  the client's cached buffers and packed copies, and calls it again. Errors are raised as by
  `explaining/3`.
  """
  @spec retrying(client(), (-> integer()), (-> result)) :: result when result: term()
  def retrying(client, needs, allocate), do: attempt(client, needs, allocate, [:own, :all])

  defp attempt(client, needs, allocate, remedies) do
    allocate.()
  catch
    :error, %NIF.Error{out_of_memory: true, stage: :before_effects} = error when remedies != [] ->
      # Only a refusal is cheap enough to risk meeting it a second time.
      [remedy | rest] = if error.refused, do: remedies, else: [:all]
      free(remedy, client)
      attempt(client, needs, allocate, rest)

    :error, %NIF.Error{} = error ->
      reraise explain(error, client, needs), __STACKTRACE__
  end

  defp free(:own, _client), do: :erlang.garbage_collect()

  defp free(:all, client) do
    Cache.drop_buffers(client.ref)
    Garbage.collect_all()
    NIF.client_drop_packed(client.ref)
    NIF.cleanup_await()
  end

  @doc """
  Calls `allocate`, and raises its native errors as users see them.
  If memory runs out, the message starts with the bytes that `needs` gives, and those in use.
  """
  @spec explaining(client(), (-> integer()), (-> result)) :: result when result: term()
  def explaining(client, needs, allocate) do
    allocate.()
  rescue
    error in NIF.Error -> reraise explain(error, client, needs), __STACKTRACE__
  end

  defp explain(%NIF.Error{out_of_memory: false} = error, _client, _needs),
    do: NIF.Error.to_public(error)

  defp explain(%NIF.Error{message: message}, client, needs) do
    {per_device, _peak} = NIF.client_memory(client.ref)

    RuntimeError.exception(
      "out of memory: #{needs.()} bytes were asked for, and the client " <>
        "#{inspect(client.name)} has #{Enum.sum(per_device)} in use. #{message}"
    )
  end
end

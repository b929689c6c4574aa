defmodule EXLA.Client.Feeds do
  @moduledoc false
  # The host's end of the queues. The NIF never waits: it says when to try again.

  alias EXLA.{BinaryBuffer, Memory, NIF, Typespec}

  @spec put(reference(), non_neg_integer(), term()) :: :ok
  def put(client, device_id, values) when is_list(values),
    do: put(client, device_id, Enum.map(values, &value!/1), make_ref())

  def put(_client, _device_id, other), do: refuse_values(other)

  defp put(client, device_id, values, tag) do
    if NIF.infeed_try(client, device_id, values, tag) do
      :ok
    else
      wait(tag)
      put(client, device_id, values, tag)
    end
  end

  defp value!({parts, typespec}) when is_list(parts),
    do: value!({:erlang.list_to_bitstring(parts), typespec})

  defp value!({data, %Typespec{} = typespec}),
    do: {typespec, BinaryBuffer.to_bytes!(data, typespec)}

  defp value!(other), do: refuse_values(other)

  @spec refuse_values(term()) :: no_return()
  defp refuse_values(found),
    do: raise(ArgumentError, "expected a list of {data, typespec}, got: #{inspect(found)}")

  @spec take(reference(), non_neg_integer(), term(), term(), term()) :: :ok
  def take(client, device_id, typespecs, pid, label) do
    unless is_list(typespecs) and Enum.all?(typespecs, &is_struct(&1, Typespec)),
      do: raise(ArgumentError, "expected a list of typespecs, got: #{inspect(typespecs)}")

    unless is_pid(pid) and node(pid) == node(),
      do: raise(ArgumentError, "expected a pid of this node, got: #{inspect(pid)}")

    Memory.charge(Enum.sum(Enum.map(typespecs, &Typespec.bytes/1)))
    drain(client, device_id, typespecs, {pid, label}, make_ref())
  end

  defp drain(_client, _device_id, [], _recipient, _tag), do: :ok

  defp drain(client, device_id, typespecs, recipient, tag) do
    # A bounded number at a time keeps the NIF short.
    count = NIF.outfeed_try(client, device_id, Enum.take(typespecs, 256), recipient, tag)
    if count == 0, do: wait(tag)
    drain(client, device_id, Enum.drop(typespecs, count), recipient, tag)
  end

  defp wait(tag), do: receive(do: ({^tag, :retry} -> :ok))
end

defmodule EXLA.DeviceBuffer.Chunks do
  @moduledoc false
  # Feeds an enumerable to a transfer that has begun.

  alias EXLA.{Memory, NIF}

  @doc "Returns the buffer's reference. If the chunks raise, its memory is freed at once."
  @spec upload(reference(), Enumerable.t(binary())) :: reference()
  def upload(transfer, chunks) do
    if Enumerable.impl_for(chunks) == nil or improper?(chunks), do: refuse(chunks)
    Enum.each(chunks, &write(transfer, &1))
    NIF.upload_finish(transfer)
  after
    NIF.upload_abandon(transfer)
  end

  defp improper?(chunks), do: is_list(chunks) and List.improper?(chunks)

  # Counting the chunk has the process collect it soon.
  defp write(transfer, chunk) when is_binary(chunk) do
    NIF.upload_write(transfer, chunk)
    Memory.charge(byte_size(chunk))
  end

  defp write(_transfer, other), do: refuse(other)

  @spec refuse(term()) :: no_return()
  defp refuse(found),
    do: raise(ArgumentError, "expected a list or a stream of binaries, got: #{inspect(found)}")
end

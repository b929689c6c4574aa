defmodule EXLA.Captured do
  @moduledoc false
  # The data that a function holds itself, such as the tensors in its closure. It is passed to each run
  # after the arguments. So it never reaches the disk cache, and new data needs no new program.

  alias EXLA.{BinaryBuffer, Cache, Closure, DeviceBuffer, Executable, NIF, Placement, Typespec}

  @type t :: BinaryBuffer.t() | {DeviceBuffer.t(), BinaryBuffer.t()}

  @doc "What is the same for two buffers only if their data is, without reading a large one."
  @spec identity(BinaryBuffer.t()) :: term()
  def identity(%BinaryBuffer{data: data, typespec: typespec}),
    do: {typespec, Closure.identity(data)}

  @doc """
  Places what is small, where the function is first to run. It is left out of the
  statistics, as the constants in a program's code are.
  """
  @spec settle([BinaryBuffer.t()], Placement.t()) :: [t()]
  def settle(buffers, {client, device_id}) do
    for %{data: data, typespec: typespec} = buffer <- buffers do
      if Closure.large?(data) do
        buffer
      else
        ref =
          NIF.buffer_constant(
            client.ref,
            device_id,
            typespec,
            BinaryBuffer.to_bytes!(data, typespec)
          )

        {DeviceBuffer.from_ref(ref, client, device_id, typespec), buffer}
      end
    end
  end

  @doc "What is large is placed for the first run that needs it, and stays in the cache."
  @spec inputs([t()], Placement.t()) :: [Executable.input()]
  def inputs([], _place), do: []
  def inputs([first | rest], place), do: [input(first, place) | inputs(rest, place)]

  defp input({settled, buffer}, place),
    do: if(Placement.at?(settled, place), do: settled, else: buffer)

  defp input(buffer, place), do: placed(buffer, place)

  # The entry keeps the binary too, so that no other gets its address.
  defp placed(%{data: data, typespec: typespec} = buffer, {client, device_id}) do
    key = {:buffer, client.ref, {device_id, identity(buffer)}}
    place = fn -> {DeviceBuffer.place_on_device(data, typespec, client, device_id), data} end

    {_status, {placed, _data}} =
      Cache.fetch(key, place, fn _entry -> Typespec.bytes(typespec) end)

    placed
  end
end

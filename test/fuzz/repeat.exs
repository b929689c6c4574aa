defmodule EXLA.Fuzz.Repeat do
  @moduledoc "Runs a compiled program again with its arguments on the device, where weights get packed."

  alias EXLA.{Client, DeviceBuffer}
  alias EXLA.Fuzz.{Reach, Tensor}

  @doc """
  The results of each run that differs from those before, with its number. The first has binaries
  for arguments. Of the others, the second makes the packed copies, and the third reads them.
  """
  def runs(tensors, run) do
    binaries = Enum.map(tensors, &Tensor.to_buffer/1)
    read = &for(output <- run.(&1), do: {DeviceBuffer.read(output), output.typespec})

    for {outputs, number} <-
          [read.(binaries) | on_device(binaries, read)]
          |> Enum.with_index(1)
          |> Enum.uniq_by(&elem(&1, 0)) do
      {number, for({data, typespec} <- outputs, do: Tensor.from_binary(data, typespec))}
    end
  end

  defp on_device(binaries, run) do
    client = Client.fetch!(:host)
    placed = Enum.map(binaries, &DeviceBuffer.place_on_device(&1.data, &1.typespec, client, 0))
    before = Client.get_memory_statistics(client).packed
    results = for _run <- 1..3, do: run.(placed)
    if Client.get_memory_statistics(client).packed > before, do: Reach.note({:weights, "packed"})
    Enum.each(placed, &DeviceBuffer.deallocate/1)
    results
  end
end

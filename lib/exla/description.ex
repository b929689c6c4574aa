defmodule EXLA.Description do
  @moduledoc false
  # How the runtime's structs are inspected.

  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, NIF, Typespec}

  @shown_results 8

  @spec of(struct()) :: String.t()
  def of(%Typespec{} = typespec), do: to_string(typespec)

  def of(%BinaryBuffer{} = buffer),
    do: "#{buffer.typespec}, #{count(byte_size(buffer.data), "byte")}"

  def of(%Client{} = client),
    do:
      "#{client.name}, #{count(client.device_count, "#{client.platform} device")}#{elsewhere(client.ref)}"

  def of(%DeviceBuffer{} = buffer),
    do:
      "#{buffer.typespec} on #{buffer.client_name}:#{buffer.device_id}#{elsewhere(buffer.ref) || state(buffer.ref)}"

  def of(%Executable{} = executable) do
    {shown, more} = Enum.split(executable.output_typespecs, @shown_results)

    results =
      Enum.join(if(more == [], do: shown, else: shown ++ ["and #{length(more)} more"]), ", ")

    last = executable.num_replicas * executable.num_partitions - 1
    devices = if executable.device_id == -1, do: "0..#{last}", else: executable.device_id
    "returns (#{results}) on #{executable.client.name}:#{devices}#{elsewhere(executable.ref)}"
  end

  defp count(1, noun), do: "1 #{noun}"
  defp count(number, noun), do: "#{number} #{noun}s"

  defp elsewhere(ref), do: if(node(ref) != node(), do: ", on the node #{node(ref)}")

  defp state(ref) do
    with state when state != :live <- NIF.buffer_state(ref), do: ", #{state}", else: (:live -> "")
  rescue
    RuntimeError -> ", garbage collected"
  end
end

defimpl Inspect,
  for: [EXLA.Typespec, EXLA.Client, EXLA.DeviceBuffer, EXLA.BinaryBuffer, EXLA.Executable] do
  @spec inspect(struct(), Inspect.Opts.t()) :: Inspect.Algebra.t()
  def inspect(%module{} = struct, opts) do
    "##{Kernel.inspect(module)}<#{EXLA.Description.of(struct)}>"
  rescue
    # Errors show the terms that they refuse, which may be structs with any fields.
    _malformed -> Inspect.Any.inspect(struct, opts)
  end
end

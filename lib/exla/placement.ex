defmodule EXLA.Placement do
  @moduledoc false
  # Where an operation runs, and how its operands get there.

  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable}

  @type t :: {Client.t(), Client.device_id()}

  @doc "The client and the device that options ask for."
  @spec from_options!(keyword()) :: t()
  def from_options!(opts) do
    client = Client.fetch!(Keyword.get(opts, :client) || Client.default_name())

    {client,
     Client.check_device!(client, Keyword.get(opts, :device_id) || client.default_device_id)}
  end

  @doc "Where the operands are. Of several places, the first of those furthest from the default."
  @spec choose([Executable.input()]) :: t()
  def choose(operands) do
    case places(operands) do
      [] -> from_options!([])
      [place] -> place
      several -> Enum.max_by(several, &pull/1)
    end
  end

  @doc """
  Brings operands together, also those whose clients do not have `:automatic_transfers`.
  If one of those would have to move, they all meet where the last of those is.
  """
  @spec gather([Executable.input()]) :: {[Executable.input()], t()}
  def gather(operands) do
    pinned =
      for {%{automatic_transfers: false}, _device_id} = place <- places(operands), do: place

    usual = choose(operands)
    place = if Enum.all?(pinned, &(&1 == usual)), do: usual, else: List.last(pinned)
    {Enum.map(operands, &move(&1, place)), place}
  end

  @doc "An operand in that place, whatever its client allows."
  @spec move(Executable.input(), t()) :: Executable.input()
  def move(%DeviceBuffer{} = buffer, {client, device_id} = place),
    do:
      if(at?(buffer, place),
        do: buffer,
        else: DeviceBuffer.copy_to_device(buffer, client, device_id)
      )

  def move(%BinaryBuffer{} = buffer, _place), do: buffer

  defp places([%DeviceBuffer{client_name: name, device_id: id} = buffer | rest]) do
    case rest do
      [%DeviceBuffer{client_name: ^name, device_id: ^id} | _] -> places(rest)
      [%BinaryBuffer{} | rest] -> places([buffer | rest])
      _elsewhere_or_none -> [{Client.fetch!(name), id} | places(rest)]
    end
  end

  defp places([%BinaryBuffer{} | rest]), do: places(rest)
  defp places([]), do: []

  defp pull({client, device_id}) do
    {not client.target.host_memory?, device_id != client.default_device_id,
     not client.automatic_transfers, client.name != Client.default_name()}
  end

  @doc "An operand as an input for a run in that place. It moves only if its client allows that."
  @spec input!(Executable.input(), t()) :: Executable.input()
  def input!(%DeviceBuffer{} = buffer, {client, device_id} = place) do
    cond do
      at?(buffer, place) ->
        buffer

      Client.fetch!(buffer.client_name).automatic_transfers ->
        DeviceBuffer.copy_to_device(buffer, client, device_id)

      true ->
        raise ArgumentError,
              "a tensor on #{buffer.client_name}:#{buffer.device_id} is needed on " <>
                "#{client.name}:#{device_id}, and its client does not have :automatic_transfers. " <>
                "Move it with Nx.backend_transfer/2 or Nx.backend_copy/2"
    end
  end

  def input!(%BinaryBuffer{} = buffer, _place), do: buffer

  @doc "As `input!/2`, and a binary is placed there too."
  @spec on_device!(Executable.input(), t()) :: DeviceBuffer.t()
  def on_device!(%BinaryBuffer{data: data, typespec: typespec}, {client, device_id}),
    do: DeviceBuffer.place_on_device(data, typespec, client, device_id)

  def on_device!(buffer, place), do: input!(buffer, place)

  @spec at?(DeviceBuffer.t(), t()) :: boolean()
  def at?(%DeviceBuffer{ref: ref, client_name: name, device_id: id}, {%{name: name}, id}),
    do: node(ref) == node()

  def at?(%DeviceBuffer{}, _elsewhere), do: false
end

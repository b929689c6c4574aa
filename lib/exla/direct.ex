defmodule EXLA.Direct do
  @moduledoc false
  # Computes an operation of `EXLA.Ops` on the host with no compilation. None of it needs Nx.
  #
  # Each family turns an operation into the steps of `native/direct`, with the meaning that its
  # namesake in `EXLA.Ops` gives it, and one call of the NIF takes them all.

  import EXLA.Direct.Steps, only: [is_number_type: 1]

  alias EXLA.{Client, DeviceBuffer, Executable, Memory, NIF, Ops, Pending, Placement, Settings}
  alias EXLA.Typespec
  alias EXLA.Direct.{Budget, Elementwise, Indexed, Linear, Movement, Rows, Steps}

  @families for family <- [Elementwise, Indexed, Linear, Movement, Rows],
                name <- family.names(),
                into: %{},
                do: {name, family}

  # Some steps take ten times their estimate on their worst input, and a NIF may take a millisecond.
  @most_on_scheduler 100_000
  @percent_of_timeslice 10_000

  @doc "Whether the configuration allows it. Whoever turns off a pass wants to see what XLA does."
  @spec enabled?(Client.t()) :: boolean()
  def enabled?(%Client{target: %{host_memory?: on_host?}}),
    do: Settings.get!(:direct) and on_host? and Executable.Options.disabled_passes!(nil) == []

  @doc """
  The result, or `nil` if the operation is to be compiled. The arguments are those of
  `EXLA.Ops.lower/4`, with a buffer of that place for each tensor.
  """
  @spec run(atom(), Typespec.t(), [term()], Placement.t()) :: DeviceBuffer.t() | nil
  def run(name, out, args, place) do
    steps = plan(name, out, args)
    if steps && Budget.spend?(steps, name, args), do: take(steps, out, place)
  end

  @doc "The steps of an operation, or `nil` if there are none for it, or for one of its types."
  @spec plan(atom(), Typespec.t(), [term()]) :: Steps.t() | nil
  # The commonest case has nothing to check, convert or broadcast, which is a sixth of a tiny call.
  def plan(
        name,
        %Typespec{type: type} = out,
        [%DeviceBuffer{ref: x, typespec: out}, %DeviceBuffer{ref: y, typespec: out}]
      )
      when name in [:add, :subtract, :multiply] and is_number_type(type) do
    count = Steps.count(out)
    if count > 0, do: Steps.new({:map, name, [x, y]}, type, out.shape, [], count)
  end

  def plan(name, %Typespec{} = out, args) when is_map_key(@families, name) do
    if name != :top_k_indices, do: Ops.check!(name, args)
    Steps.check!(out)
    steps = Map.fetch!(@families, name).plan(name, out, load(args))
    Steps.convert(steps, out.type)
  catch
    :unsupported -> nil
  end

  def plan(_name, _out, _args), do: nil

  defp load([%{typespec: _} = buffer | rest]), do: [Steps.load(buffer) | load(rest)]
  defp load([list | rest]) when is_list(list), do: [load(list) | load(rest)]
  defp load([static | rest]), do: [static | load(rest)]
  defp load([]), do: []

  @doc "Takes the steps, however long that is."
  @spec take(Steps.t(), Typespec.t(), Placement.t()) :: DeviceBuffer.t()
  def take(%Steps{step: step, work: work}, out, {client, device_id}) do
    bytes = Typespec.bytes(out)

    ref =
      Memory.retrying(client, fn -> bytes end, fn ->
        quickly(client, device_id, out, step, work) || slowly(client, device_id, out, step)
      end)

    Memory.charge(bytes)
    DeviceBuffer.from_ref(ref, client, device_id, out)
  end

  defp slowly(client, device_id, out, step) do
    if client.async, do: await_operands(step)
    NIF.direct_run_dirty(client.ref, device_id, out, step)
  end

  defp await_operands(ref) when is_reference(ref), do: Pending.settled(ref)
  defp await_operands(step) when is_tuple(step), do: await_operands(Tuple.to_list(step))
  defp await_operands(steps) when is_list(steps), do: Enum.each(steps, &await_operands/1)
  defp await_operands(_setting), do: :ok

  defp quickly(client, device_id, out, step, work) when work <= @most_on_scheduler,
    do: NIF.direct_run(client.ref, device_id, out, step, 1 + div(work, @percent_of_timeslice))

  defp quickly(_client, _device_id, _out, _step, _work), do: nil
end

defmodule EXLA.Backend.SmallBlocks do
  @moduledoc false
  # The blocks that small operands on the host can run without compiling.

  alias EXLA.{CustomCall, DeviceBuffer, Direct, Executable, Placement, Tensors}
  alias EXLA.Backend.Eager
  alias EXLA.Defn.Blocks

  # Their default functions are a few direct operations, each of which is quick up to this size.
  @plain [Nx.Block.LogicalNot, Nx.Block.AllClose]
  @most_elements 4096

  @doc """
  A buffer for each result, or `:default` if the block's own
  function is to give them, or `nil` if the block is to be compiled.
  """
  @spec run(struct(), Nx.Container.t(), [term()], [Executable.input()]) ::
          [DeviceBuffer.t()] | :default | nil
  def run(%module{} = block, out, inputs, operands) do
    {client, _device_id} = place = Placement.choose(operands)

    cond do
      not Direct.enabled?(client) or CustomCall.impl_for(block) != CustomCall.Any -> nil
      not Enum.all?(operands, &(is_map_key(&1, :data) or Placement.at?(&1, place))) -> nil
      module in @plain -> if Enum.all?(operands, &small?/1), do: :default
      name = Blocks.operation(block, inputs, out) -> direct(name, block, out, operands, place)
      true -> nil
    end
  end

  def run(_not_a_struct, _out, _inputs, _operands), do: nil

  defp small?(%{typespec: %{type: {kind, bits}, shape: shape}}),
    do:
      kind != :c and (bits >= 16 or (bits == 8 and kind in [:s, :u])) and
        Tuple.product(shape) <= @most_elements

  defp direct(:top_k, _block, {values, indices}, [x], place) do
    values = Tensors.typespec(values)
    indices = Tensors.typespec(indices)
    along = [axis: tuple_size(values.shape) - 1]

    with %{} = found <- Eager.direct(:top_k_indices, indices, [x], place),
         %{} = taken <- Eager.direct(:take_along_axis, values, [x, found, along], place),
         do: [taken, found]
  end

  defp direct(name, block, out, operands, place) do
    args = operands ++ [Keyword.new(Map.from_struct(block))]
    with %{} = buffer <- Eager.direct(name, Tensors.typespec(out), args, place), do: [buffer]
  end
end

defmodule EXLA.Backend.Inspection do
  @moduledoc false
  # How a tensor on a device is shown.

  import Inspect.Algebra, only: [concat: 1, line: 0]

  alias EXLA.{DeviceBuffer, NIF, Quantized, Settings}

  @spec to_doc(Nx.Tensor.t(), Inspect.Opts.t()) :: Inspect.Algebra.t()
  def to_doc(%{data: %{buffer: %Quantized{panels: panels}}} = tensor, opts),
    do: to_doc(tensor, panels, opts)

  def to_doc(%{data: %{buffer: buffer}} = tensor, opts), do: to_doc(tensor, buffer, opts)

  defp to_doc(tensor, buffer, opts) do
    if Settings.get!(:add_backend_on_inspect),
      do: concat([location(buffer), line(), contents(tensor, buffer, opts)]),
      else: contents(tensor, buffer, opts)
  end

  defp location(%DeviceBuffer{ref: ref} = buffer) do
    ~c"#Ref<" ++ id = :erlang.ref_to_list(ref)
    "EXLA.Backend<#{buffer.client_name}:#{buffer.device_id}, #{id}"
  end

  defp contents(_tensor, %{ref: ref}, _opts) when node(ref) != node(),
    do: "On the node #{node(ref)}"

  defp contents(tensor, buffer, opts) do
    case NIF.buffer_state(buffer.ref) do
      :donated -> "Deallocated due to buffer donation"
      :deallocated -> "Deallocated"
      :live -> Nx.Backend.inspect(tensor, Nx.to_binary(tensor, limit(opts)), opts)
    end
  rescue
    error in RuntimeError -> error.message
  end

  defp limit(%{limit: :infinity}), do: []
  defp limit(%{limit: limit}), do: [limit: limit + 1]
end

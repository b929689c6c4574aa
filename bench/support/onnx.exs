for file <- ~w(bumblebee runtimes table), do: Code.require_file("#{file}.exs", __DIR__)

defmodule Bench.Onnx do
  @moduledoc "The same models in ONNX Runtime, by way of onnx_side.py."

  alias Bench.{Peer, Runtimes}

  @doc """
  Starts a session for Bumblebee's `inputs`, and checks that it returns what we did. Returns the
  largest difference, as a share of the largest element, and the side that times it.
  """
  @spec side(EXLA.Test.Pretrained.name(), %{String.t() => Nx.Tensor.t()}, Nx.Tensor.t()) ::
          {float(), Bench.Table.side()}
  def side(model, inputs, ours) do
    inputs = Map.new(inputs, fn {name, tensor} -> {name, as_in_torch(name, tensor)} end)
    sizes = inputs |> Map.values() |> hd() |> Nx.shape() |> Tuple.to_list()
    {:local, folder} = EXLA.Test.Pretrained.repository(model)

    path =
      Runtimes.model("#{model}-#{Enum.join(sizes, "x")}.onnx", "onnx_export.py", [folder | sizes])

    peer = Peer.start(Runtimes.python(), "onnx_side.py")
    arrays = Map.new(inputs, fn {name, tensor} -> {name, array(tensor)} end)

    {Peer.request(peer, ["prepare", path, System.schedulers_online(), arrays, array(ours)]),
     &Peer.request(peer, ["time", &1])}
  end

  defp as_in_torch("pixel_values", images), do: Nx.transpose(images, axes: [0, 3, 1, 2])
  defp as_in_torch(_name, tokens), do: Nx.as_type(tokens, :s64)

  defp array(tensor), do: Peer.array(Nx.type(tensor), Nx.shape(tensor), Nx.to_binary(tensor))
end

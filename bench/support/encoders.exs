for file <- ~w(bumblebee runtimes table), do: Code.require_file("#{file}.exs", __DIR__)

defmodule Bench.Encoders do
  @moduledoc "The same models in OpenVINO and ONNX Runtime, by way of encoder_side.py."

  alias Bench.{Peer, Runtimes}

  @type precision :: :f32 | :bf16 | :int8

  @doc "ONNX Runtime is left out if the instructions are capped, since it has no such setting."
  @spec runtimes() :: [String.t()]
  def runtimes,
    do:
      if(System.get_env("ONEDNN_MAX_CPU_ISA"),
        do: ["OpenVINO"],
        else: ["OpenVINO", "ONNX Runtime"]
      )

  @doc """
  Prepares a runtime for Bumblebee's `inputs`. In f32 it has to give our `exact` result. Returns the
  cosine of the two and the side that times it, or `nil` if it lacks that precision here.
  """
  @spec side(String.t(), precision(), EXLA.Test.Pretrained.name(), map(), Nx.Tensor.t()) ::
          {float(), Bench.Table.side()} | nil
  def side(runtime, precision, model, inputs, exact) do
    inputs = Map.new(inputs, fn {name, tensor} -> {name, as_in_torch(name, tensor)} end)
    sizes = inputs |> Map.values() |> hd() |> Nx.shape() |> Tuple.to_list()
    {:local, folder} = EXLA.Test.Pretrained.repository(model)

    path =
      Runtimes.model("#{model}-#{Enum.join(sizes, "x")}.onnx", "onnx_export.py", [folder | sizes])

    peer = Peer.start(Runtimes.python(), "encoder_side.py")
    arrays = Map.new(inputs, fn {name, tensor} -> {name, array(tensor)} end)

    request = [
      "prepare",
      runtime,
      precision,
      path,
      System.schedulers_online(),
      arrays,
      array(exact)
    ]

    case Peer.request(peer, request) do
      :null -> nil
      cosine -> {cosine, &Peer.request(peer, ["time", &1])}
    end
  end

  defp as_in_torch("pixel_values", images), do: Nx.transpose(images, axes: [0, 3, 1, 2])
  defp as_in_torch(_name, tokens), do: Nx.as_type(tokens, :s64)

  defp array(tensor), do: Peer.array(Nx.type(tensor), Nx.shape(tensor), Nx.to_binary(tensor))
end

for file <- ~w(table runtimes training/networks), do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Training do
  @moduledoc "Axon's own training step, with AdamW. Each step takes the weights that the last made."

  import Bench.Table

  alias Bench.{Peer, Runtimes}
  alias Bench.Training.Networks

  @bert {:distilbert, {8, 64}}
  @lstm {:lstm, {32, 64, 128}}

  # A network, and what it is compared with: the fastest of some peers, or another of ours.
  @rows [
    {"DistilBERT, 8x64, with dropout", @bert, ["pytorch"], 0.5},
    {"DistilBERT with the bf16 policy, against f32", {:distilbert_bf16, {8, 64}}, @bert, 0.7},
    {"CNN of three blocks, on 64x32x32x3", {:cnn, {64, 32, 32, 3}}, ["pytorch"], 0.9},
    {"LSTM of 256, 64 steps of 32x128", @lstm, ["pytorch"], 1.5},
    {"LSTM of 256 steps, against 64", {:lstm, {32, 256, 128}}, @lstm, 4.4},
    {"GRU of 256, 64 steps of 32x128", {:gru, {32, 64, 128}}, ["pytorch"], 1.5},
    {"MLP of 784-512-512-10, on 128", {:mlp, {128, 784}}, ["pytorch", "jax"], 0.7},
    {"Depthwise blocks, on 32x32x32x3", {:mobile, {32, 32, 32, 3}}, ["pytorch"], 1.0},
    {"Transposed convolutions, on 32x32x32x3", {:hourglass, {32, 32, 32, 3}}, ["pytorch"], 1.0},
    {"Residual blocks, on 32x32x32x3", {:residual, {32, 32, 32, 3}}, ["pytorch"], 1.0},
    {"Embedding, convolution, LSTM and GRU, on 32x100", {:text, {32, 100}}, ["pytorch"], 1.0}
  ]

  # Both sides have taken so many when their memory has been measured.
  @first_steps 3

  @spec names() :: [String.t()]
  def names do
    for {name, network, _reference, _target} <- @rows,
        Code.ensure_loaded?(Bumblebee) or not Networks.pretrained?(network),
        do: name
  end

  @spec print([String.t()], pos_integer()) :: :ok
  def print(names, steps) do
    header(
      ["One step", "EXLA", "Reference", "Ratio (quartiles)", "Target", "Met", "Compiling"] ++
        ["Peak MiB", "Its peak", "Loss", "Its loss"]
    )

    for {name, network, reference, target} <- @rows,
        name in names,
        do: line([name | apart(fn -> measure(network, reference, target, steps) end)])

    :ok
  end

  defp measure(network, reference, target, steps) do
    others =
      if is_list(reference), do: Enum.map(reference, &peer(&1, network)), else: [ours(reference)]

    sides = [ours(network) | others]
    losses = Enum.map(sides, & &1.train.(max(steps - @first_steps, 1)))
    times = in_turn(Enum.map(sides, & &1.time))

    [us | them] =
      Enum.zip_with([sides, losses, times], fn [x, loss, time] ->
        Map.merge(x, %{loss: loss, time: time})
      end)

    best = Enum.min_by(them, &median(&1.time))

    [duration(median(us.time)), "#{duration(median(best.time))}#{best.label}"] ++
      ratio(us.time, best.time, target) ++
      [seconds(us.compiling), us.peak, hd(them).peak, figure(us.loss, 4), figure(best.loss, 4)]
  end

  defp ours({kind, shape} = network) do
    {compiling, peak} =
      in_new_vm("training/first_steps.exs", Enum.map([kind | Tuple.to_list(shape)], &to_string/1))

    train = Networks.compile(network)
    train.(@first_steps)
    time = fn count -> timed(fn -> train.(count) end).(1) / count end
    %{label: "", train: train, time: time, peak: peak, compiling: compiling}
  end

  defp peer(name, {kind, _shape} = network) do
    peer = Peer.start(Runtimes.python(:training), "training_side.py")

    batch =
      for x <- Tuple.to_list(Networks.batch(network)),
          do: Peer.array(x.type, x.shape, Nx.to_binary(x))

    settings = [Networks.learning_rate(network), Networks.folder(network)]

    %{
      label: if(name == "jax", do: " (JAX)", else: ""),
      peak: Peer.request(peer, ["prepare", name, kind] ++ batch ++ settings),
      train: &Peer.request(peer, ["train", &1]),
      time: &Peer.request(peer, ["time", &1])
    }
  end
end

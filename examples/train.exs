# Trains a small network to tell three interleaved spirals apart. The training is one run:
# its batches stream in by infeed, and its loss streams out by outfeed.
#
#     bin/mix run examples/train.exs

defmodule Train do
  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, Typespec}
  alias EXLA.StableHLO, as: HLO

  @layers [{2, 64}, {64, 64}, {64, 3}]
  @batch 100
  @batches 20
  @epochs 100
  @rate 0.2

  @spec main() :: :ok
  def main do
    :rand.seed(:exsss, 42)
    client = Client.fetch!(Client.default_name())
    batches = for _ <- 1..@batches, do: spirals(@batch)
    parameters = Enum.flat_map(@layers, &initial_layer/1)

    training =
      compile(client, parameters, &train(&1, Enum.map(hd(batches), fn b -> b.typespec end)))

    run = Executable.run_async(training, [parameters])

    feeder =
      Task.async(fn ->
        for _epoch <- 1..@epochs,
            batch <- batches,
            do:
              Client.to_infeed(
                client,
                training.device_id,
                Enum.map(batch, &{&1.data, &1.typespec})
              )
      end)

    for epoch <- 1..@epochs do
      losses = List.duplicate(Typespec.tensor({:f, 32}, {}), @batches)
      Client.from_outfeed(client, training.device_id, losses, self(), :loss)

      loss =
        Enum.sum(for _ <- losses, do: receive(do: ({:loss, data} -> scalar(data)))) / @batches

      if epoch == 1 or rem(epoch, 10) == 0,
        do: IO.puts("epoch #{epoch}: loss #{Float.round(loss, 4)}")
    end

    Task.await(feeder)
    [trained] = Executable.await(run)
    inputs = trained ++ spirals(1000)
    [[accuracy]] = client |> compile(inputs, &accuracy/1) |> Executable.run([inputs])

    IO.puts(
      "accuracy on new points: #{Float.round(100 * scalar(DeviceBuffer.read(accuracy)), 1)}%"
    )
  end

  ## The programs

  defp train(parameters, batch) do
    more? = fn [steps | _] -> HLO.compare(steps, :lt, @epochs * @batches) end

    [_steps | trained] =
      HLO.while([HLO.constant(0, {:s, 32}) | parameters], more?, fn [steps | parameters] ->
        {loss, updated} = step(parameters, HLO.infeed(batch))
        HLO.outfeed([loss])
        [HLO.add(steps, 1) | updated]
      end)

    trained
  end

  defp step(parameters, [points, labels]) do
    layers = Enum.chunk_every(parameters, 2)
    [logits | activations] = forward(layers, points)
    log_p = HLO.subtract(logits, logits |> HLO.exponential() |> row_sums() |> HLO.log())
    loss = labels |> HLO.multiply(log_p) |> HLO.sum() |> HLO.divide(-@batch)
    error = log_p |> HLO.exponential() |> HLO.subtract(labels) |> HLO.divide(@batch)

    {updated, _error} =
      layers |> Enum.reverse() |> Enum.zip(activations) |> Enum.map_reduce(error, &backward/2)

    {loss, Enum.concat(Enum.reverse(updated))}
  end

  # Returns each layer's output, last first, and then the input.
  defp forward([[weights, bias] | rest], input) do
    output = HLO.add(HLO.dot(input, weights), bias)
    if rest == [], do: [output, input], else: forward(rest, HLO.tanh(output)) ++ [input]
  end

  defp backward({[weights, bias], input}, error) do
    gradients = [HLO.dot(input, error, contract: {[0], [0]}), HLO.sum(error, [0])]

    updated =
      Enum.zip_with([weights, bias], gradients, &HLO.subtract(&1, HLO.multiply(&2, @rate)))

    tanh_slope = HLO.subtract(1, HLO.multiply(input, input))
    {updated, HLO.multiply(HLO.dot(error, weights, contract: {[1], [1]}), tanh_slope)}
  end

  defp accuracy(inputs) do
    {parameters, [points, labels]} = Enum.split(inputs, -2)
    [logits | _] = forward(Enum.chunk_every(parameters, 2), points)
    [best, _class] = HLO.top_k(logits, 1)
    hits = HLO.select(HLO.compare(logits, :eq, best), labels, 0)
    HLO.divide(HLO.sum(hits), elem(HLO.Value.shape(hits), 0))
  end

  defp row_sums(x), do: x |> HLO.sum([1]) |> HLO.reshape({@batch, 1})

  defp compile(client, inputs, fun) do
    Executable.compile(client, HLO.program(Enum.map(inputs, & &1.typespec), fun))
  end

  ## The data

  defp spirals(count) do
    {points, labels} =
      Enum.unzip(
        for _ <- 1..count do
          {class, radius} = {:rand.uniform(3), 0.1 + 0.9 * :rand.uniform()}
          angle = class * 2 * :math.pi() / 3 + 5 * radius + 0.2 * :rand.normal()
          one_hot = for other <- 1..3, do: if(other == class, do: 1, else: 0)
          {[2 * radius * :math.cos(angle), 2 * radius * :math.sin(angle)], one_hot}
        end
      )

    [floats(points, {count, 2}), floats(labels, {count, 3})]
  end

  defp initial_layer({inputs, outputs}) do
    weights = for _ <- 1..(inputs * outputs), do: :rand.normal(0, 1 / inputs)
    [floats(weights, {inputs, outputs}), floats(List.duplicate(0, outputs), {outputs})]
  end

  defp floats(numbers, shape) do
    data = for number <- List.flatten(numbers), into: <<>>, do: <<number::float-32-native>>
    BinaryBuffer.from_binary(data, Typespec.tensor({:f, 32}, shape))
  end

  defp scalar(<<number::float-32-native>>), do: number
end

Train.main()

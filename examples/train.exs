# Trains a small network to tell three interleaved spirals apart.
#
#     bin/mix run examples/train.exs

defmodule Train do
  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, Typespec}
  alias EXLA.StableHLO, as: HLO

  @layers [{2, 64}, {64, 64}, {64, 3}]
  @batch 100
  @epochs 100
  @rate 0.2

  @spec main() :: :ok
  def main do
    :rand.seed(:exsss, 42)
    client = Client.fetch!(Client.default_name())
    batches = for _ <- 1..20, do: spirals(@batch)
    parameters = Enum.flat_map(@layers, &initial_layer/1)

    # Each step's new parameters take over the memory of the old.
    in_place = for index <- 0..(length(parameters) - 1), do: {index, index}
    step = compile(client, parameters ++ hd(batches), &step/1, donate: in_place)

    trained =
      Enum.reduce(1..@epochs, parameters, fn epoch, parameters ->
        {losses, parameters} =
          Enum.map_reduce(batches, parameters, fn batch, parameters ->
            [outputs] = Executable.run(step, [parameters ++ batch])
            List.pop_at(outputs, -1)
          end)

        loss = Enum.sum(Enum.map(losses, &scalar/1)) / length(losses)

        if epoch == 1 or rem(epoch, 10) == 0,
          do: IO.puts("epoch #{epoch}: loss #{Float.round(loss, 4)}")

        parameters
      end)

    inputs = trained ++ spirals(1000)
    [[accuracy]] = client |> compile(inputs, &accuracy/1) |> Executable.run([inputs])
    IO.puts("accuracy on new points: #{Float.round(100 * scalar(accuracy), 1)}%")
  end

  ## The programs

  defp step(inputs) do
    {parameters, [points, labels]} = Enum.split(inputs, -2)
    layers = Enum.chunk_every(parameters, 2)
    [logits | activations] = forward(layers, points)
    log_p = HLO.subtract(logits, logits |> HLO.exponential() |> row_sums() |> HLO.log())
    loss = labels |> HLO.multiply(log_p) |> HLO.sum() |> HLO.divide(-@batch)
    error = log_p |> HLO.exponential() |> HLO.subtract(labels) |> HLO.divide(@batch)

    {updated, _error} =
      layers |> Enum.reverse() |> Enum.zip(activations) |> Enum.map_reduce(error, &backward/2)

    Enum.concat(Enum.reverse(updated)) ++ [loss]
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

  defp compile(client, inputs, fun, opts \\ []) do
    Executable.compile(client, HLO.program(Enum.map(inputs, & &1.typespec), fun, opts))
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

  defp scalar(buffer) do
    <<number::float-32-native>> = DeviceBuffer.read(buffer)
    number
  end
end

Train.main()

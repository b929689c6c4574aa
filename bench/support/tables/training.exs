Code.require_file("../table.exs", __DIR__)

defmodule Bench.Tables.Training do
  @moduledoc "Axon's own training step, with Adam. Each step takes the weights that the last made."

  import Bench.Table

  @classes 10
  @networks [
    {"Training an MLP, 784-512-512-10, on 128", {:mlp, {128, 784}}},
    {"Training a CNN of 3 layers, on 32x32x32x3", {:cnn, {32, 32, 32, 3}}},
    {"Training a transformer block, on 8x64x256", {:transformer, {8, 64, 256}}}
  ]

  @spec names() :: [String.t()]
  def names, do: Enum.map(@networks, &elem(&1, 0))

  @doc "With `without: passes`, each is timed in turn with the same step without those passes."
  @spec print([String.t()], keyword()) :: :ok
  def print(names, opts) do
    passes = opts[:without]

    compared =
      if passes,
        do: [
          "Without #{Enum.join(passes, ", ")}",
          "Its loss",
          "Ratio (quartiles)",
          "Target",
          "Met"
        ],
        else: []

    header(["Workload", "A step (quartiles)", "Loss of 5 steps" | compared])

    for {name, network} <- @networks,
        name in names,
        do: line([name | apart(fn -> measure(trainer(network), passes) end)])

    :ok
  end

  defp measure(trainer, nil) do
    {loss, side} = trainer.([])
    [ours] = in_turn([side])
    [spread(ours), figure(loss, 4)]
  end

  defp measure(trainer, passes) do
    {loss, side} = trainer.([])
    {plain_loss, plain_side} = trainer.(disabled_passes: passes)
    [ours, plain] = in_turn([side, plain_side])

    [spread(ours), figure(loss, 4), spread(plain), figure(plain_loss, 4)] ++
      ratio(ours, plain, 1.0)
  end

  # Both sides start from one state, since Axon may draw other weights for a model that is built again.
  defp trainer({kind, shape}) do
    options = [from_logits: true, sparse: true, reduction: :mean]
    loss = &Axon.Losses.categorical_cross_entropy(&1, &2, options)
    model = Axon.input("x") |> network(kind) |> Axon.dense(@classes)
    {init, step} = Axon.Loop.train_step(model, loss, Polaris.Optimizers.adam(), seed: 1)

    batch = EXLA.jit_apply(fn -> batch(shape) end, [])
    first = EXLA.jit_apply(init, [batch, Axon.ModelState.empty()])

    fn opts ->
      step = EXLA.compile(step, [batch, first], opts)

      train =
        &Nx.to_number(Enum.reduce(1..&1, first, fn _, state -> step.(batch, state) end).loss)

      {train.(5), fn count -> timed(fn -> train.(count) end).(1) / count end}
    end
  end

  defp batch(shape) do
    {inputs, _key} = Nx.Random.normal(Nx.Random.key(1), shape: shape)
    {inputs, Nx.remainder(Nx.iota({elem(shape, 0)}), @classes)}
  end

  defp network(x, :mlp),
    do: x |> Axon.dense(512, activation: :relu) |> Axon.dense(512, activation: :relu)

  defp network(x, :cnn) do
    [32, 64, 64]
    |> Enum.reduce(x, fn features, x ->
      x
      |> Axon.conv(features, kernel_size: 3, padding: :same, use_bias: false)
      |> Axon.batch_norm()
      |> Axon.relu()
      |> Axon.max_pool(kernel_size: 2)
    end)
    |> Axon.flatten()
  end

  defp network(x, :transformer) do
    {hidden, _attention, _cross_attention, _cache, _bias} =
      Bumblebee.Layers.Transformer.block(x,
        name: "block",
        num_attention_heads: 4,
        hidden_size: 256,
        ffn: [intermediate_size: 1024, activation: :gelu]
      )

    Axon.nx(hidden, &Nx.mean(&1, axes: [1]))
  end
end

Code.require_file("../../../test/libraries/support/pretrained.exs", __DIR__)

defmodule Bench.Training.Networks do
  @moduledoc "The classifiers that are trained, as users write them in Axon. networks.py has PyTorch's."

  @compile {:no_warn_undefined, Bumblebee}

  @classes 10
  @pretrained [:distilbert, :distilbert_bf16]

  @typedoc "A kind of network, and the shape of its input."
  @type t :: {atom(), tuple()}
  @typedoc "Axon's own step with AdamW, which is not compiled yet, and its two arguments."
  @type trainer :: %{step: function(), batch: tuple(), state: map()}

  @spec learning_rate(t()) :: float()
  def learning_rate({kind, _shape}) when kind in @pretrained, do: 2.0e-5
  def learning_rate(_network), do: 1.0e-3

  @spec pretrained?(t()) :: boolean()
  def pretrained?({kind, _shape}), do: kind in @pretrained

  @doc "Where its pretrained weights are, if it has any."
  @spec folder(t()) :: Path.t()
  def folder(network),
    do:
      if(pretrained?(network),
        do: elem(EXLA.Test.Pretrained.repository(:distilbert), 1),
        else: ""
      )

  @doc """
  A function that takes so many further steps, and returns the loss of the last.
  `report` is told the seconds that compiling took.
  """
  @spec compile(t(), (float() -> term())) :: (pos_integer() -> float())
  def compile(network, report \\ & &1) do
    %{step: step, batch: batch, state: state} = trainer(network)

    {microseconds, step} =
      :timer.tc(fn -> EXLA.compile(step, Nx.to_template({batch, state}) |> Tuple.to_list()) end)

    report.(microseconds / 1.0e6)
    key = make_ref()
    Process.put(key, state)

    # The state's loss is the mean of all steps so far.
    total = fn ->
      with %{loss: mean, i: count} <- Process.get(key),
           do: Nx.to_number(mean) * Nx.to_number(count)
    end

    fn count ->
      for _ <- 2..count//1, do: Process.put(key, step.(batch, Process.get(key))) && :ok
      before = total.()
      Process.put(key, step.(batch, Process.get(key)))
      total.() - before
    end
  end

  @spec trainer(t()) :: trainer()
  def trainer(network) do
    {model, parameters} = model(network)
    options = [from_logits: true, sparse: true, reduction: :mean]
    loss = &Axon.Losses.categorical_cross_entropy(&1, &2, options)
    optimizer = Polaris.Optimizers.adamw(learning_rate: learning_rate(network), decay: 0.01)
    {init, step} = Axon.Loop.train_step(model, loss, optimizer, seed: 1)
    batch = batch(network)
    %{step: step, batch: batch, state: EXLA.jit_apply(init, [batch, parameters])}
  end

  @doc "Random inputs, and their classes."
  @spec batch(t()) :: {Nx.Tensor.t(), Nx.Tensor.t()}
  def batch({kind, shape}) do
    draw = fn key ->
      {inputs, _key} =
        if kind in [:text | @pretrained],
          do: Nx.Random.randint(key, 1000, 30_000, shape: shape),
          else: Nx.Random.normal(key, shape: shape)

      {inputs, Nx.remainder(Nx.iota({elem(shape, 0)}), @classes)}
    end

    EXLA.jit_apply(draw, [Nx.Random.key(1)])
  end

  defp model({kind, _shape}) when kind in @pretrained do
    repository = EXLA.Test.Pretrained.repository(:distilbert)
    {:ok, spec} = Bumblebee.load_spec(repository, architecture: :for_sequence_classification)
    spec = Bumblebee.configure(spec, num_labels: @classes)
    %{model: model, params: parameters} = EXLA.Test.Pretrained.load(:distilbert, spec: spec)
    model = if kind == :distilbert_bf16, do: mixed(model), else: model
    {init, predict} = Axon.build(Axon.nx(model, & &1.logits), mode: :train, seed: 1)
    {by_ids(init, predict), parameters}
  end

  defp model({kind, _shape}),
    do: {"x" |> Axon.input() |> features(kind) |> Axon.dense(@classes), Axon.ModelState.empty()}

  defp mixed(model) do
    policy = Axon.MixedPrecision.create_policy(compute: {:bf, 16}, output: {:f, 32})
    Axon.MixedPrecision.apply_policy(model, policy, except: [:layer_norm])
  end

  defp by_ids(init, predict),
    do: {&init.(%{"input_ids" => &1}, &2), &predict.(&1, %{"input_ids" => &2})}

  defp features(x, :mlp),
    do: x |> Axon.dense(512, activation: :relu) |> Axon.dense(512, activation: :relu)

  defp features(x, :cnn) do
    [32, 64, 64]
    |> Enum.reduce(x, &(&2 |> convolve(&1, 3) |> norm() |> Axon.max_pool(kernel_size: 2)))
    |> Axon.flatten()
  end

  defp features(x, kind) when kind in [:lstm, :gru] do
    options = [unroll: :dynamic, recurrent_initializer: :zeros]
    {sequence, _state} = apply(Axon, kind, [x, 256, options])
    Axon.nx(sequence, &Nx.mean(&1, axes: [1]))
  end

  defp features(x, :mobile) do
    stem = x |> convolve(32, 3) |> norm()

    [{64, 1}, {128, 2}, {128, 1}, {256, 2}]
    |> Enum.reduce(stem, fn {features, stride}, x ->
      x
      |> Axon.depthwise_conv(1,
        kernel_size: 3,
        strides: stride,
        padding: [{1, 1}, {1, 1}],
        use_bias: false
      )
      |> norm()
      |> convolve(features, 1)
      |> norm()
    end)
    |> Axon.global_avg_pool()
  end

  defp features(x, :hourglass) do
    options = [kernel_size: 4, activation: :relu]
    down = &Axon.conv(&1, &2, [strides: 2, padding: [{1, 1}, {1, 1}]] ++ options)
    up = &Axon.conv_transpose(&1, &2, [strides: 2, padding: :same] ++ options)

    x
    |> down.(32)
    |> down.(64)
    |> up.(32)
    |> up.(16)
    |> Axon.avg_pool(kernel_size: 4)
    |> Axon.flatten()
  end

  defp features(x, :residual) do
    [{32, 1}, {64, 2}, {128, 2}]
    |> Enum.reduce(x |> convolve(32, 3) |> norm(), fn {features, stride}, x ->
      options = [strides: stride, use_bias: false]

      inner =
        x |> Axon.conv(features, [kernel_size: 3, padding: [{1, 1}, {1, 1}]] ++ options) |> norm()

      inner = inner |> convolve(features, 3) |> Axon.batch_norm()
      Axon.relu(Axon.add(inner, Axon.conv(x, features, [kernel_size: 1] ++ options)))
    end)
    |> Axon.global_avg_pool()
  end

  defp features(x, :text) do
    options = [unroll: :dynamic, recurrent_initializer: :zeros]

    words =
      x
      |> Axon.embedding(30_000, 128)
      |> Axon.dropout(rate: 0.1)
      |> convolve(128, 5)
      |> Axon.gelu()

    {first, _state} = Axon.lstm(words, 128, options)
    {second, _state} = Axon.gru(Axon.layer_norm(first), 128, options)
    Axon.nx(second, &Nx.reduce_max(&1, axes: [1]))
  end

  defp convolve(x, features, size),
    do: Axon.conv(x, features, kernel_size: size, padding: :same, use_bias: false)

  defp norm(x), do: x |> Axon.batch_norm() |> Axon.relu()
end

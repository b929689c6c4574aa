defmodule EXLA.Libraries.AxonTest do
  use EXLA.LibraryCase, async: true

  alias Polaris.Optimizers

  @compile {:no_warn_undefined, [Axon, Axon.Loop, Axon.Losses, Axon.ModelState, Optimizers]}
  @compile {:no_warn_undefined, [Nx, Nx.Defn, Nx.Defn.Composite, EXLA.NxCase, :telemetry]}
  @moduletag :axon
  @moduletag :capture_log

  describe "a loop" do
    defp train(rows, opts) do
      batches = for row <- rows, do: {Nx.f32([row]), Nx.f32([[1]])}

      Axon.input("x")
      |> Axon.layer_norm(name: "first")
      |> Axon.dense(4, name: "hidden")
      |> Axon.layer_norm(name: "second")
      |> Axon.dense(1, name: "out")
      |> Axon.Loop.trainer(:mean_squared_error, :sgd, log: 0, seed: 1)
      |> Axon.Loop.run(batches, Axon.ModelState.empty(), [compiler: EXLA] ++ opts)
    end

    test "with debug_nans raises for a NaN in its data" do
      assert_raise RuntimeError, ~r/^elem\(arg1, 0\) holds a NaN.* at \[0, 1\]/, fn ->
        train([[1, 2], [3, :nan]], debug_nans: true)
      end
    end

    test "with debug_nans names the layer that makes one" do
      assert_raise RuntimeError,
                   ~r/:layer_norm, near arg3.model_state.data\["first"\].*came first/s,
                   fn ->
                     train([[1, 2], [3, :infinity]], debug_nans: true)
                   end
    end
  end

  describe "ten steps of training end with PyTorch's parameters for" do
    test "a perceptron, with Adam" do
      Axon.input("x")
      |> Axon.dense(6, name: "hidden", activation: :tanh)
      |> Axon.dense(3, name: "out")
      |> assert_trains(Optimizers.adam(learning_rate: 0.01), recorded(:perceptron))
    end

    test "a convolution with batch normalization and pooling, with momentum" do
      Axon.input("x")
      |> Axon.conv(3, name: "conv", kernel_size: 3, padding: :same, use_bias: false)
      |> Axon.batch_norm(name: "norm")
      |> Axon.relu()
      |> Axon.max_pool(kernel_size: 2)
      |> Axon.flatten()
      |> Axon.dense(3, name: "out")
      |> assert_trains(
        Optimizers.sgd(learning_rate: 0.05, momentum: 0.9),
        recorded(:convolutional)
      )
    end

    test "an embedding with layer normalization and GELU" do
      Axon.input("x")
      |> Axon.embedding(7, 4, name: "table")
      |> Axon.layer_norm(name: "norm")
      |> Axon.gelu()
      |> Axon.nx(&Nx.mean(&1, axes: [1]))
      |> Axon.dense(3, name: "out")
      |> assert_trains(Optimizers.sgd(learning_rate: 0.1), recorded(:embedding))
    end
  end

  test "a GRU with dropout starts from a seed and trains as on the binary backend" do
    model = fn unroll ->
      Axon.input("x")
      |> Axon.gru(2, recurrent_initializer: :zeros, unroll: unroll)
      |> elem(0)
      |> Axon.dropout(rate: 0.25, seed: 1)
      |> Axon.flatten()
      |> Axon.dense(3)
    end

    run = fn compiler, unroll ->
      batch = {Nx.sin(Nx.iota({2, 3, 2})), Nx.tensor([2, 0])}
      train(model.(unroll), Optimizers.sgd(learning_rate: 0.1), batch, %{}, 2, compiler)
    end

    found = run.(EXLA, :dynamic)
    Nx.Defn.default_options([])
    # Unrolled, since the gradient of a loop is wrong in the evaluator of Nx 0.13.
    expected =
      Nx.with_default_backend(Nx.BinaryBackend, fn -> run.(Nx.Defn.Evaluator, :static) end)

    assert Nx.to_template(found) == Nx.to_template(expected)
    [found, expected] = Enum.map([found, expected], &Nx.Defn.Composite.flatten_list([&1]))
    Enum.zip_with(found, expected, &assert_near(&1, Nx.to_list(&2), 1.0e-5))
  end

  test "a model with constants, as a recurrent one has, goes through the disk cache" do
    id = make_ref()
    :telemetry.attach(id, [:exla, :compile], &EXLA.NxCase.forward/4, {self(), id})
    on_exit(fn -> :telemetry.detach(id) end)

    {init, _predict} = Axon.input("x") |> Axon.lstm(11) |> elem(0) |> Axon.build(compiler: EXLA)
    init.(Nx.template({1, 2, 3}, :f32), Axon.ModelState.empty())
    assert_received {^id, %{disk_cache: :miss}}
    refute_received {^id, %{disk_cache: :off}}
  end

  defp assert_trains(model, optimizer, recorded) do
    initial =
      Map.new(recorded["initial"], fn {name, layer} ->
        {name, Map.new(layer, fn {key, values} -> {key, Nx.tensor(values)} end)}
      end)

    batch = {Nx.tensor(recorded["x"]), Nx.tensor(recorded["labels"])}
    trained = train(model, optimizer, batch, initial, 10, EXLA)

    for {name, layer} <- recorded["trained"],
        {key, expected} <- layer,
        do: assert_near(trained[name][key], expected, 1.0e-5)
  end

  defp train(model, optimizer, batch, initial, steps, compiler) do
    options = [from_logits: true, sparse: true, reduction: :mean]
    loss = &Axon.Losses.categorical_cross_entropy(&1, &2, options)

    model
    |> Axon.Loop.trainer(loss, optimizer, log: 0, seed: 1)
    |> Axon.Loop.run(List.duplicate(batch, steps), Axon.ModelState.new(initial),
      compiler: compiler
    )
    |> Map.fetch!(:data)
  end
end

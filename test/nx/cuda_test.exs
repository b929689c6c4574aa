defmodule EXLA.Nx.CudaTest do
  use EXLA.CudaCase, async: true

  alias EXLA.Test.Pretrained

  @compile {:no_warn_undefined,
            [
              Axon,
              Axon.Loop,
              Axon.ModelState,
              Polaris.Optimizers,
              Bumblebee,
              Bumblebee.Text.Generation
            ]}

  # `--only` would override the tags by which other tests of these libraries are left out.
  lacking = &(not is_list(:code.lib_dir(&1)) and "#{&1} is not on the code path")

  test "templates show what a function needs, divided or not" do
    matrix = Nx.template({100_000, 100_000}, :f32)

    assert %{fits?: false, memory: %{arguments: 80_000_000_000}} =
             nx_for_h100(&Nx.add/2, [matrix, matrix])

    part = Nx.template({25_000, 100_000}, :f32)
    opts = [mesh: %Nx.Mesh{name: "mesh", shape: {4}}, input_shardings: [%{0 => [0]}, %{0 => [0]}]]

    assert %{fits?: true, memory: %{arguments: 20_000_000_000}} =
             nx_for_h100(&Nx.add/2, [part, part], opts)
  end

  test "a quantized matrix stays narrow, and is widened where it is used" do
    params = %{
      "embedding" => Nx.iota({16_384, 256}, type: :f32),
      "dense" => Nx.iota({256, 512}, type: :f32)
    }

    model = &Nx.dot(Nx.take(&1["embedding"], &2), &1["dense"])

    for format <- [:int8, :int4] do
      assert %{memory: memory} =
               nx_for_h100(model, [EXLA.quantize(params, format), Nx.tensor([1, 2])])

      assert memory.arguments < 4_500_000 and memory.peak < Nx.byte_size(params["embedding"])
    end
  end

  test "hooks, lazy transfers and the search for NaN compile" do
    fun = &EXLA.NxCase.hook(Nx.transpose(Nx.greater(Nx.log(&1), 0)), :seen)

    for opts <- [[hooks: %{seen: & &1}], [lazy_transfers: :always], [debug_nans: true]],
        do:
          assert(
            targets(nx_for_h100(fun, [Nx.template({3, 5}, :f32)], opts)) == ["exla_host_callback"]
          )
  end

  @tag cuda_compile: :slow
  test "linear algebra, transforms and random numbers compile" do
    real = [
      svd: &Nx.LinAlg.svd/1,
      pinv: &Nx.LinAlg.pinv/1,
      rank: &Nx.LinAlg.matrix_rank/1,
      median: &Nx.median(&1, axis: 1),
      least_squares: &Nx.LinAlg.least_squares(&1, &1[0]),
      gradient: &Nx.Defn.grad(&1, fn x -> Nx.sum(Nx.LinAlg.solve(x, x)) end),
      random: &elem(Nx.Random.shuffle(Nx.Random.key(1), &1), 0)
    ]

    any = [
      qr: &Nx.LinAlg.qr/1,
      eigh: &Nx.LinAlg.eigh/1,
      lu: &Nx.LinAlg.lu/1,
      cholesky: &Nx.LinAlg.cholesky/1,
      solve: &Nx.LinAlg.solve(&1, &1),
      invert: &Nx.LinAlg.invert/1,
      determinant: &Nx.LinAlg.determinant/1,
      fft2: &Nx.fft2/1
    ]

    for(
      {type, funs} <- [f32: real ++ any, f64: real ++ any, bf16: real ++ any, c64: any],
      {name, fun} <- funs,
      do: {{name, type}, fun}
    )
    |> assert_all_compile(fn {{_name, type}, fun} ->
      nx_for_h100(fun, [Nx.template({12, 12}, type)])
    end)
  end

  @tag skip: lacking.(:axon)
  test "a training step of Axon compiles, with the GPU's libraries" do
    model =
      Axon.input("x")
      |> Axon.conv(16, kernel_size: 3, padding: :same)
      |> Axon.batch_norm()
      |> Axon.relu()
      |> Axon.depthwise_conv(1, kernel_size: 3, strides: 2)
      |> Axon.conv_transpose(8, kernel_size: 2, strides: 2)
      |> Axon.max_pool(kernel_size: 2)
      |> Axon.flatten()
      |> Axon.dropout(rate: 0.1)
      |> Axon.dense(10, activation: :softmax)

    batch = {Nx.template({32, 28, 28, 3}, :f32), Nx.template({32, 10}, :f32)}

    {init, step} =
      Axon.Loop.train_step(model, :categorical_cross_entropy, Polaris.Optimizers.adam())

    state = EXLA.to_mlir_module(init, [batch, Axon.ModelState.empty()]).output_container
    assert "__cudnn$convBackwardFilter" in targets(nx_for_h100(step, [batch, state]))
  end

  describe "Bumblebee's" do
    @describetag skip: lacking.(:bumblebee)
    @describetag cuda_compile: :slow
    @describetag :capture_log

    defp tokens(batch, length),
      do: Map.new(~w(input_ids attention_mask), &{&1, Nx.template({batch, length}, :u32)})

    test "encoders compile" do
      image = %{"pixel_values" => Nx.template({8, 224, 224, 3}, :f32)}

      for {name, inputs} <- [
            minilm: tokens(8, 64),
            bert: tokens(8, 128),
            resnet: image,
            vit: image
          ] do
        %{model: model, params: params} = Pretrained.load(name)

        assert %{fits?: true, memory: %{arguments: weights}} =
                 nx_for_h100(elem(Axon.build(model), 1), [params, inputs])

        assert weights > 80_000_000
      end
    end

    test "generation compiles, greedy in f32 and sampling in bf16" do
      {:ok, config} = Bumblebee.load_generation_config(Pretrained.repository(:smollm))

      for {type, strategy} <- [
            f32: %{type: :greedy_search},
            bf16: %{type: :multinomial_sampling, top_k: 10, top_p: 0.9}
          ] do
        %{model: model, params: params, spec: spec} = Pretrained.load(:smollm, type: type)
        config = Bumblebee.configure(config, max_new_tokens: 32, strategy: strategy)
        generate = Bumblebee.Text.Generation.build_generate(model, spec, config)
        inputs = Map.put(tokens(2, 32), "seed", Nx.template({2}, :s64))
        assert %{fits?: true, hlo: hlo} = nx_for_h100(generate, [params, inputs])
        assert hlo =~ " while("
      end
    end
  end
end

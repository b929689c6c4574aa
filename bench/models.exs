for file <- ~w(../examples/support/mini_lm ../examples/support/spirals support/gpt2),
    do: Code.require_file("#{file}.exs", __DIR__)

defmodule Bench.Models do
  @moduledoc "The rows for large programs."

  import Bench.Row

  alias Bench.{GPT2, Jax}
  alias Examples.{Layers, MiniLM, Safetensors, Spirals}
  alias EXLA.{Client, Executable}
  alias EXLA.StableHLO, as: HLO

  @tokens 8

  @spec rows() :: [Bench.Table.row()]
  def rows do
    [
      {"matmul, 1024²", {:ratio, 1.0}, &matmul/1},
      {"softmax, 2048²", {:ratio, 1.0}, &softmax/1},
      {"3 convolutions of 3x3, on 8x64x64, to 64 features", {:ratio, 1.0}, &convolutions/1},
      {"MLP training step, 784-512-512-10 on 128", {:ratio, 1.0}, &training/1},
      {"MiniLM, 8x64 tokens", {:ratio, 1.0}, &minilm/1},
      {"distilgpt2, #{@tokens} tokens with a key-value cache", {:ratio, 1.0}, &gpt2/1},
      {"MiniLM's executable in a new VM, against JAX's compile", {:ratio, 0.2}, &warm_start/1}
    ]
  end

  defp matmul(jax) do
    inputs = for _ <- 1..2, do: normal({1024, 1024}, 0.2)
    against(jax, "matmul", fn [x, y] -> HLO.dot(x, y) end, inputs)
  end

  defp softmax(jax), do: against(jax, "softmax", &Layers.softmax(hd(&1)), [normal({2048, 2048})])

  defp convolutions(jax) do
    kernels = for {from, to} <- [{3, 32}, {32, 64}, {64, 64}], do: normal({3, 3, from, to}, 0.1)
    layout = [input_axes: [0, 3, 1, 2], kernel_axes: [3, 2, 0, 1], output_axes: [0, 3, 1, 2]]
    layer = &(&2 |> HLO.convolution(&1, [padding: [{1, 1}, {1, 1}]] ++ layout) |> HLO.maximum(0))
    stack = fn [x | kernels] -> Enum.reduce(kernels, x, layer) end
    against(jax, "convolutions", stack, [normal({8, 64, 64, 3}) | kernels])
  end

  defp training(jax) do
    parameters =
      for {from, to} <- [{784, 512}, {512, 512}, {512, 10}],
          shape <- [{from, to}, {to}],
          do: normal(shape, from ** -0.5)

    hot = for row <- 0..127, class <- 0..9, do: if(rem(row, 10) == class, do: 1, else: 0)
    labels = buffer(for(x <- hot, into: <<>>, do: <<x::float-32-native>>), {:f, 32}, {128, 10})

    against(
      jax,
      "training",
      &Spirals.loss_and_update/1,
      parameters ++ [normal({128, 784}), labels]
    )
  end

  defp minilm(jax) do
    {model, inputs, options} = minilm_inputs()
    against(jax, "minilm", MiniLM.compile(model, hd(inputs).typespec), inputs, options)
  end

  defp minilm_inputs do
    model = MiniLM.load(MiniLM.download())
    ids = for _ <- 1..512, into: <<>>, do: <<:rand.uniform(30_000)::32-native>>
    inputs = [buffer(ids, {:s, 32}, {8, 64}) | MiniLM.buffers(model)]
    {model, inputs, %{names: Enum.map(model.weights, &elem(&1, 0))}}
  end

  defp gpt2(jax) do
    {names, weights} = GPT2.download() |> Safetensors.load(Client.fetch!(:host)) |> Enum.unzip()
    names = Enum.map(names, &String.trim_leading(&1, "transformer."))
    [first | _] = inputs = [buffer(<<464::32-native>>, {:s, 32}, {}) | weights]
    executable = compile(inputs, &GPT2.decode(hd(&1), Map.new(Enum.zip(names, tl(&1))), @tokens))
    run = fn -> Executable.run(executable, [inputs]) end
    options = %{path: GPT2.download(), count: @tokens}
    {Bench.Table.timed(run), Jax.side(jax, "gpt2", [first], hd(run.()), options)}
  end

  # Both sides trace the model, and have their code, their client and their weights already.
  defp warm_start(jax) do
    {model, inputs, options} = minilm_inputs()
    MiniLM.compile(model, hd(inputs).typespec)

    script = """
    {:ok, _} = Application.ensure_all_started([:exla, :mix])
    :ok = :code.ensure_modules_loaded(Application.spec(:exla, :modules))
    Code.require_file(#{inspect(Path.expand("../examples/support/mini_lm.exs", __DIR__))})
    model = Examples.MiniLM.load(#{inspect(MiniLM.download())})
    {time, _} = :timer.tc(Examples.MiniLM, :compile, [model, #{inspect(hd(inputs).typespec, structs: false)}])
    %{hits: 1, misses: 0} = EXLA.Telemetry.cache_statistics().disk
    IO.write(time / 1.0e6)
    """

    # One start is long enough to time.
    ours = fn _count ->
      {seconds, 0} =
        System.cmd("elixir", ["-pa", Application.app_dir(:exla, "ebin"), "-e", script])

      String.to_float(seconds)
    end

    {ours, Jax.side(jax, "minilm_compile", inputs, [], options)}
  end
end

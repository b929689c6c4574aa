Code.require_file("../../examples/support/mini_lm.exs", __DIR__)

defmodule EXLA.Kit.Timings do
  @moduledoc "Times products, and MiniLM's encoder with seeded weights, whose result the host has given."

  alias Examples.MiniLM
  alias EXLA.{Client, DeviceBuffer, Executable, Typespec}
  alias EXLA.Doctor.Checks
  alias EXLA.Test.Data

  @width 384

  def on_host, do: Client.fetch!(:host) |> model() |> apply([]) |> embeddings()

  @doc "Prints the times, and returns whether the model's result is the host's."
  def print(client, asynchronous, expected) do
    side = if client.plugin.cpu?, do: 1024, else: 8192

    for {kind, bits} = type <- [f: 32, bf: 16],
        do:
          IO.puts(
            "A product of #{side}x#{side} in #{kind}#{bits}: #{round(Checks.gigaflops(client, side, type))} GFLOPS"
          )

    agreements =
      for {client, label} <- [{client, "one after another"}, {asynchronous, "with async: true"}] do
        {compiling, run} = :timer.tc(fn -> model(client) end)
        cosine = Enum.min(Enum.zip_with(embeddings(run.()), expected, &dot/2))

        times =
          for _round <- 1..5,
              do:
                elem(
                  :timer.tc(fn ->
                    Enum.each(for(_ <- 1..10, do: run.()), &DeviceBuffer.await/1)
                  end),
                  0
                )

        IO.puts(
          "MiniLM 8x64, #{label}: #{Float.round(Enum.at(Enum.sort(times), 2) / 10_000, 2)} ms a batch, " <>
            "after #{div(compiling, 1000)} ms to place and compile it. Least cosine with the host's: #{Float.round(cosine, 6)}"
        )

        cosine > 0.9999
      end

    Enum.all?(agreements)
  end

  defp dot(xs, ys), do: Enum.sum(Enum.zip_with(xs, ys, &*/2))

  defp embeddings(buffer),
    do: buffer |> DeviceBuffer.read() |> Data.decode({:f, 32}) |> Enum.chunk_every(@width)

  defp model(client) do
    :rand.seed(:exsss, 1)
    noise = Data.encode(for(_ <- 1..700_001, do: :rand.normal(0, 0.004)), {:f, 32})
    place = &DeviceBuffer.place_on_device(&1, &2, client, 0)

    weights =
      for {name, shape} <- shapes(), typespec = Typespec.tensor({:f, 32}, shape) do
        data = binary_part(noise, 4 * :rand.uniform(100_000), Typespec.bytes(typespec))

        {name,
         place.(
           if(name =~ "LayerNorm.weight",
             do: Data.encode(List.duplicate(1.0, @width), {:f, 32}),
             else: data
           ),
           typespec
         )}
      end

    ids =
      place.(
        Data.encode(for(_ <- 1..512, do: :rand.uniform(999)), {:s, 32}),
        Typespec.tensor({:s, 32}, {8, 64})
      )

    model = %{client: client, weights: weights}
    executable = MiniLM.compile(model, ids.typespec)
    fn -> hd(hd(Executable.run(executable, [[ids | MiniLM.buffers(model)]]))) end
  end

  defp shapes do
    dense = &[{"#{&1}.weight", {&2, &3}}, {"#{&1}.bias", {&2}}]
    norm = &[{"#{&1}.LayerNorm.weight", {@width}}, {"#{&1}.LayerNorm.bias", {@width}}]

    tables =
      for {name, rows} <- [word: 1000, position: 64, token_type: 2],
          do: {"embeddings.#{name}_embeddings.weight", {rows, @width}}

    layers =
      for n <- 0..5, layer = "encoder.layer.#{n}" do
        for(
          part <- ~w(self.query self.key self.value output.dense),
          do: dense.("#{layer}.attention.#{part}", @width, @width)
        ) ++
          [
            dense.("#{layer}.intermediate.dense", 4 * @width, @width),
            dense.("#{layer}.output.dense", @width, 4 * @width),
            norm.("#{layer}.attention.output"),
            norm.("#{layer}.output")
          ]
      end

    List.flatten([tables, norm.("embeddings"), layers])
  end
end

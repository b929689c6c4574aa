for file <- ~w(bumblebee llama machine onnx table work),
    do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Models do
  @moduledoc "Whole models, against their peers and the machine's limit."

  import Bench.Table

  alias Bench.{Llama, Machine, Onnx, Work}
  alias Bench.Bumblebee, as: Workloads

  # With the most that each may take of ONNX Runtime's time.
  @encoders [
    {"MiniLM, 8x64 tokens", 0.7},
    {"MiniLM, 1x16 tokens", 0.85},
    {"BERT base, 1x128 tokens", 0.8},
    {"ViT base, 1 image", 0.95},
    {"ResNet-50, 1 image", 1.0}
  ]

  @f32 "SmolLM2-135M, 32 tokens after 32"
  @bf16 "SmolLM2-135M in bf16"

  # The first is against reading its weights once a token, and the others against the first.
  @generators [
    {@f32, target: 1.2, llama: "F32"},
    {@bf16, workload: @bf16, target: 0.6, llama: "BF16"},
    {"SmolLM2-135M with `weights: :int8`", weights: :int8, target: 0.4, llama: "Q8_0"},
    {"SmolLM2-135M in Axon's int8", adapt: &Workloads.quantize/1}
  ]

  @spec names() :: [String.t()]
  def names, do: for({name, _details} <- @encoders ++ @generators, do: name)

  @spec print([String.t()], keyword()) :: :ok
  def print(names, _opts) do
    header(
      ["Workload", "EXLA (quartiles)", "Reference", "Ratio (quartiles)", "Target", "Met"] ++
        ["Limit", "Share of the limit", "llama.cpp (quartiles)", "Agreement", "Compiling"]
    )

    for {name, target} <- @encoders,
        name in names,
        do: line(apart(fn -> encoder(name, target) end))

    chosen = for {name, _details} = row <- @generators, name in names, do: row
    if chosen != [], do: Enum.each(apart(fn -> generators(chosen) end), &line/1)
    :ok
  end

  defp encoder(name, target) do
    {{model, shape}, loaded} = {Workloads.describe(name), Workloads.load(name)}
    {_graph, [_params, inputs]} = workload = Workloads.prepare(name, loaded)
    {compiling, run} = Workloads.compile(workload)
    {difference, peer} = Onnx.side(model, inputs, run.())

    work = Work.encoder(loaded, shape)
    [ours, theirs] = in_turn([timed(run), peer])

    [name, spread(ours), "ONNX Runtime, #{duration(median(theirs))}"] ++
      ratio(ours, theirs, target) ++
      limit(ours, work, bandwidth(work)) ++
      ["", "within #{:erlang.float_to_binary(difference, scientific: 0)}", seconds(compiling)]
  end

  # All are timed in the same rounds, with f32 among them even if its row is not wanted.
  defp generators(chosen) do
    rows = Enum.map(chosen, &generator/1)
    f32 = Enum.find(rows, &(&1.name == @f32)) || generator({@f32, []})

    sides =
      for row <- Enum.uniq_by([f32 | rows], & &1.name),
          {kind, side} <- row.sides,
          do: {{row.name, kind}, side}

    {keys, sides} = Enum.unzip(sides)
    times = Map.new(Enum.zip(keys, in_turn(sides, 0.5)))

    for %{name: name, work: work} = row <- rows do
      {ours, llama} = {times[{name, :ours}], times[{name, :llama}]}

      {reference, theirs, bandwidth, agreement} =
        if reading = times[{name, :reading}] do
          {"reading the weights", reading, work.passes * work.bytes / Enum.min(reading),
           "#{agreeing(row.tokens, row.llama_tokens)} tokens as in llama.cpp"}
        else
          {"our f32", times[{@f32, :ours}], bandwidth(work),
           "#{agreeing(row.tokens, f32.tokens)} tokens as in f32"}
        end

      [name, spread(ours), "#{reference}, #{duration(median(theirs))}"] ++
        ratio(ours, theirs, row.target) ++
        limit(ours, work, bandwidth) ++
        [llama && "#{row.llama}, #{spread(llama)}", agreement, seconds(row.compiling)]
    end
  end

  defp generator({name, details}) do
    defaults = %{workload: @f32, adapt: & &1, weights: :exact, target: nil, llama: nil}
    row = Enum.into(details, defaults)

    loaded = row.adapt.(Workloads.load(row.workload))
    {_graph, [_params, inputs]} = workload = Workloads.prepare(row.workload, loaded)
    {compiling, run} = Workloads.compile(workload, weights: row.weights)
    {prompt, tokens} = {Nx.to_flat_list(inputs["input_ids"]), Nx.to_flat_list(run.())}
    work = Work.generation(loaded, length(prompt), Workloads.new_tokens(), row.weights)

    {llama_tokens, llama} =
      if row.llama,
        do: Llama.generation(row.llama, prompt, Workloads.new_tokens()),
        else: {nil, nil}

    reading =
      if row.llama == "F32" do
        if tokens != llama_tokens,
          do: raise("we generate #{inspect(tokens)}, and llama.cpp #{inspect(llama_tokens)}")

        fn _count -> work.passes * work.bytes / Machine.bandwidth(work.bytes) end
      end

    Map.merge(row, %{
      name: name,
      work: work,
      compiling: compiling,
      tokens: tokens,
      llama_tokens: llama_tokens,
      sides: Keyword.filter([reading: reading, ours: timed(run), llama: llama], &elem(&1, 1))
    })
  end

  defp agreeing(tokens, others),
    do: tokens |> Enum.zip(others) |> Enum.take_while(&match?({same, same}, &1)) |> length()

  defp bandwidth(work), do: Enum.max(for _ <- 1..3, do: Machine.bandwidth(work.bytes))

  # A virtual machine's peak changes from minute to minute, so each row has its own.
  defp limit(ours, work, bandwidth) do
    flops = Enum.max(for _ <- 1..3, do: Machine.flops())

    {time, cause} =
      max(
        {work.flops / flops, "at #{round(flops / 1.0e9)} GFLOPS"},
        {work.passes * work.bytes / bandwidth, "at #{figure(bandwidth / 1.0e9, 1)} GB/s"}
      )

    ["#{duration(time)} (#{cause})", "#{round(100 * time / median(ours))}%"]
  end
end

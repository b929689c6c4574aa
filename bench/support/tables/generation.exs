for file <- ~w(bumblebee llama machine table work),
    do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Generation do
  @moduledoc "A language model, against llama.cpp with matrices of the same width."

  import Bench.Table

  alias Bench.{Llama, Machine, Work}
  alias Bench.Bumblebee, as: Workloads

  @f32 "SmolLM2-135M, 32 tokens after 32"
  @bf16 "SmolLM2-135M in bf16"
  @int8 "SmolLM2-135M with `weights: :int8`"

  @rows [
    {@f32, llama: "F32", target: 0.7},
    {@bf16, workload: @bf16, llama: "BF16"},
    {@int8, weights: :int8, llama: "Q8_0", target: 0.6},
    {@int8 <> ", against 4 bits", weights: :int8, llama: "Q4_0"},
    {"SmolLM2-135M in Axon's int8", adapt: &Workloads.quantize/1, llama: "Q8_0"}
  ]

  @spec names() :: [String.t()]
  def names, do: for({name, _details} <- @rows, do: name)

  @spec print([String.t()], keyword()) :: :ok
  def print(names, _opts) do
    header(
      ["Workload", "EXLA (quartiles)", "llama.cpp", "Ratio (quartiles)", "Target", "Met"] ++
        ["Share of the bandwidth", "Tokens as in f32"]
    )

    exact =
      apart(fn -> Nx.to_flat_list(elem(Workloads.compile(Workloads.workload(@f32)), 1).()) end)

    defaults = %{workload: @f32, adapt: & &1, weights: :exact, target: nil}

    for {name, details} <- @rows,
        name in names,
        do: line([name | apart(fn -> row(Enum.into(details, defaults), exact) end)])

    :ok
  end

  defp row(row, exact) do
    loaded = row.adapt.(Workloads.load(row.workload))
    {_graph, [_params, inputs]} = workload = Workloads.prepare(row.workload, loaded)
    {_compiling, run} = Workloads.compile(workload, weights: row.weights)
    prompt = Nx.to_flat_list(inputs["input_ids"])
    {their_tokens, llama} = Llama.generation(row.llama, prompt, Workloads.new_tokens())

    if row.llama == "F32" and their_tokens != exact,
      do: raise("we generate #{inspect(exact)}, and llama.cpp #{inspect(their_tokens)}")

    [ours, theirs] = in_turn([timed(run), llama], 0.5)
    work = Work.generation(loaded, length(prompt), Workloads.new_tokens(), row.weights)

    agreement =
      "#{agreeing(Nx.to_flat_list(run.()), exact)}, and #{agreeing(their_tokens, exact)}"

    [spread(ours), "#{row.llama}, #{duration(median(theirs))}"] ++
      ratio(ours, theirs, row.target) ++
      [share_of_bandwidth(ours, work), agreement]
  end

  defp agreeing(tokens, others),
    do: tokens |> Enum.zip(others) |> Enum.take_while(&match?({same, same}, &1)) |> length()

  defp share_of_bandwidth(ours, work) do
    bandwidth = Enum.max(for _ <- 1..3, do: Machine.bandwidth(work.bytes))
    share = work.passes * work.bytes / bandwidth / median(ours)
    "#{round(100 * share)}% of #{round(bandwidth / 1.0e9)} GB/s"
  end
end

for file <- ~w(bumblebee llama machine requests table work),
    do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Generation do
  @moduledoc "A language model as people serve it, against llama.cpp and against itself without padding."

  import Bench.Table

  alias Bench.{Llama, Machine, Requests, Work}
  alias Bench.Bumblebee, as: Workloads
  alias EXLA.Test.Pretrained

  @short {1, 32, 32}
  @both ["Q8_0", "Q4_0"]

  # A row is `:against` llama.cpp's faster of some types of matrices, or against other options of its own.
  @rows [
    {"1 x 32 + 32", @short, against: ["F32"], target: 0.7},
    {"1 x 32 + 32, with weights that need all of f32", @short,
     model: :f32, against: ["F32"], target: 1.0},
    {"1 x 32 + 32 in bf16", @short, model: :bf16, against: ["BF16"]},
    {"1 x 32 + 32 in int8", @short, model: :int8, against: ["Q8_0"], target: 0.6},
    {"1 x 32 + 32 in int4", @short, model: :int4, against: ["Q4_0"], target: 0.8},
    {"1 x 32 + 32, padded to 4 x 512", @short,
     padded: {4, 512}, against: {"unpadded", padded: nil}, target: 1.4},
    {"1 x 32 + 32, padded to 4 x 512, in int8", @short,
     model: :int8, padded: {4, 512}, against: ["Q8_0"], target: 1.0},
    {"1 x 32 + 25 of 2,048 allowed", {1, 32, 25},
     allowed: 2048, against: {"of 32", allowed: 32}, target: 1.2},
    {"4 x 32 + 25 of 2,048 allowed", {4, 32, 25},
     allowed: 2048, against: {"of 32", allowed: 32}, target: 1.2},
    {"1 x 512 + 1 in int8", {1, 512, 1}, model: :int8, against: @both, target: 0.5},
    {"8 x 32 + 32 in int8", {8, 32, 32}, model: :int8, against: @both, target: 0.5},
    {"1 x 1,024 + 128 in int8", {1, 1024, 128}, model: :int8, against: ["Q8_0"], target: 0.5}
  ]

  @embedding "MiniLM, one text in a batch of 8"

  # Of a weight as it is read.
  @bits %{published: 16, f32: 32, bf16: 16, int8: 8, int4: 4.5}

  @spec names() :: [String.t()]
  def names, do: Enum.map(@rows, &elem(&1, 0)) ++ [@embedding]

  @spec print([String.t()]) :: :ok
  def print(names) do
    header(
      ["Sequences x prompt + new tokens", "EXLA (quartiles)", "Against", "Ratio (quartiles)"] ++
        ["Target", "Met", "Share of the limit"]
    )

    for {name, sizes, opts} <- @rows,
        name in names,
        do: line([name | apart(fn -> row(sizes, Keyword.put_new(opts, :model, :published)) end)])

    if @embedding in names, do: line([@embedding | apart(&embedding/0)])
    :ok
  end

  defp row(sizes, opts) do
    loaded = load(opts[:model])
    {tokens, side} = ours(loaded, sizes, opts)
    references = references(opts[:against], tokens, loaded, sizes, opts)
    [ours | others] = in_turn([side | Enum.map(references, &elem(&1, 1))], 0.5)
    {{name, _side}, theirs} = Enum.min_by(Enum.zip(references, others), &median(elem(&1, 1)))

    [spread(ours), "#{name}, #{duration(median(theirs))}"] ++
      ratio(ours, theirs, opts[:target]) ++ [share(ours, loaded, sizes, opts[:model])]
  end

  defp load(:published), do: Pretrained.load(:smollm)
  defp load(:bf16), do: Pretrained.load(:smollm, type: :bf16)

  defp load(:f32),
    do: adapted(&Nx.Defn.Composite.traverse(&1, fn x -> Nx.multiply(x, 1.000_001) end))

  defp load(format), do: adapted(&EXLA.quantize(&1, format))

  defp adapted(fun), do: Map.update!(load(:published), :params, fun)

  defp ours(loaded, sizes, opts) do
    {_seconds, run} = Workloads.compile(Requests.generation(loaded, sizes, opts))
    {Nx.to_list(run.()), timed(run)}
  end

  defp references({name, changes}, tokens, loaded, sizes, opts) do
    {their_tokens, side} = ours(loaded, sizes, Keyword.merge(opts, changes))
    agree!(tokens, their_tokens, name)
    [{name, side}]
  end

  defp references(types, tokens, _loaded, {count, prompt, length}, _opts) do
    for matrices <- types do
      {their_tokens, side} = Llama.generation(matrices, Requests.prompts(count, prompt), length)
      if matrices == "F32", do: agree!(tokens, their_tokens, "llama.cpp")
      {matrices, side}
    end
  end

  defp agree!(tokens, tokens, _name), do: :ok

  defp agree!(ours, theirs, name),
    do: raise("we generate #{inspect(ours)}, and #{name} #{inspect(theirs)}")

  # The prompt at the peak of arithmetic, and then each token at that of memory.
  defp share(ours, loaded, {count, prompt, _length} = sizes, model) do
    %{bytes: bytes, passes: passes} = Work.generation(loaded, sizes, @bits[model])
    %{flops: flops} = Work.generation(loaded, {count, prompt, 1}, @bits[model])
    bandwidth = Enum.max(for _ <- 1..3, do: Machine.bandwidth(bytes))
    least = flops / Machine.flops(model) + (passes - 1) * bytes / bandwidth
    "#{round(100 * least / median(ours))}%"
  end

  defp embedding do
    loaded = Pretrained.load(:minilm)
    side = &timed(elem(Workloads.compile(Requests.embedding(loaded, &1, {8, 64})), 1))
    [one, full] = in_turn([side.(1), side.(8)], 0.5)
    least = Work.encoder(loaded, {1, 64}).flops / Machine.flops()

    [spread(one), "8 texts, #{duration(median(full))}"] ++
      ratio(one, full, 0.35) ++ ["#{round(100 * least / median(one))}%"]
  end
end

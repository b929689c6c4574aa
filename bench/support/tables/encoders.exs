for file <- ~w(bumblebee encoders machine table work),
    do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Encoders do
  @moduledoc "Embeddings and vision, against the faster of two peers at the same precision."

  import Bench.Table

  alias Bench.{Encoders, Machine, Work}
  alias Bench.Bumblebee, as: Workloads

  @target 1.0

  # What Bumblebee loads, and the compiler's options.
  @precisions [f32: {[], []}, bf16: {[type: :bf16], []}, int8: {[], [weights: :int8]}]

  @spec names() :: [String.t()]
  def names, do: Enum.reject(Workloads.names(), &(&1 =~ "SmolLM2"))

  @spec print([String.t()]) :: :ok
  def print(names) do
    header(
      ["Workload", "Precision", "EXLA (quartiles)" | Encoders.runtimes()] ++
        ["Ratio (quartiles)", "Target", "Met", "Share of the peak", "Cosines with f32"]
    )

    for name <- names,
        exact = apart(fn -> elem(ours(name, :f32), 0).() end),
        {precision, _options} <- @precisions,
        do: line([name, precision | apart(fn -> row(name, precision, exact) end)])

    :ok
  end

  defp ours(name, precision) do
    {load, compile} = @precisions[precision]
    loaded = Workloads.load(name, load)
    {_graph, [_params, inputs]} = workload = Workloads.prepare(name, loaded)
    {elem(Workloads.compile(workload, compile), 1), loaded, inputs}
  end

  defp row(name, precision, exact) do
    {model, shape} = Workloads.describe(name)
    {run, loaded, inputs} = ours(name, precision)

    peers =
      for runtime <- Encoders.runtimes(),
          do: Encoders.side(runtime, precision, model, inputs, exact)

    {cosines, sides} = Enum.unzip(Enum.filter(peers, & &1))

    [ours | theirs] = in_turn([timed(run) | sides])
    {cells, []} = Enum.map_reduce(peers, theirs, &cell/2)

    comparison =
      if theirs == [],
        do: ["", "", ""],
        else: ratio(ours, Enum.min_by(theirs, &median/1), @target)

    share = share_of_peak(ours, Work.encoder(loaded, shape), precision)
    cosines = Enum.map_join([cosine(run.(), exact) | cosines], ", ", &figure(&1, 4))
    [spread(ours) | cells] ++ comparison ++ [share, cosines]
  end

  defp cell(nil, times), do: {"", times}
  defp cell(_peer, [own | times]), do: {duration(median(own)), times}

  defp cosine(found, exact) do
    [found, exact] =
      for x <- [found, exact],
          do: x |> Nx.backend_copy(EXLA.Backend) |> Nx.as_type(:f64) |> Nx.flatten()

    Nx.to_number(
      Nx.divide(Nx.dot(found, exact), Nx.multiply(Nx.LinAlg.norm(found), Nx.LinAlg.norm(exact)))
    )
  end

  # A virtual machine's peak changes from minute to minute, so each row has its own.
  defp share_of_peak(ours, work, precision) do
    flops = Enum.max(for _ <- 1..3, do: Machine.flops(precision))
    "#{round(100 * work.flops / flops / median(ours))}% of #{round(flops / 1.0e9)} G/s"
  end
end

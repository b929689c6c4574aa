for file <- ~w(table runtimes executables), do: Code.require_file("../#{file}.exs", __DIR__)

defmodule Bench.Tables.Scholar do
  @moduledoc "Scholar's models on 50,000 points of 128 features, which lie around 50 centres."

  import Bench.Table

  alias Bench.{Executables, Peer, Runtimes}
  alias Scholar.Cluster.KMeans
  alias Scholar.Decomposition.PCA
  alias Scholar.Linear.{LinearRegression, LogisticRegression}
  alias Scholar.Neighbors.BruteKNN

  @shape {50_000, 128}
  @most_memory 3

  # scholar_side.py has a method of each name, with the same settings.
  @rows [
    k_means: "k-means, 50 clusters, 1 run",
    k_means_runs: "k-means, 50 clusters, 10 runs",
    neighbours: "5 nearest neighbours of 1,000 points",
    pca: "PCA, 16 components",
    linear: "Linear regression",
    logistic: "Logistic regression, 10 classes, 20 steps"
  ]

  @spec names() :: [String.t()]
  def names, do: Keyword.values(@rows)

  @spec print([String.t()]) :: :ok
  def print(names) do
    peer = Peer.start(Runtimes.python(:arrays), "scholar_side.py")
    {x, labels} = data()

    Peer.request(peer, [
      "load" | for(t <- [x, labels], do: Peer.array(t.type, t.shape, Nx.to_binary(t)))
    ])

    header(
      ["Model", "EXLA", "scikit-learn", "Ratio (quartiles)", "Target", "Met"] ++
        ["Temporaries over the input", "Target", "Met", "Our score", "Its score"] ++
        ["Ratio to the same algorithm in JAX", "Its temporaries"]
    )

    for {model, name} <- @rows,
        name in names,
        do: line([name | apart(fn -> measure(model, x, labels, peer) end)])

    :ok
  end

  defp measure(model, x, labels, peer) do
    compiled = EXLA.compile(&fit(model, &1, &2), [x, labels])
    run = fn -> Nx.to_number(compiled.(x, labels)) end
    memory = Executables.temporaries(hd(Executables.run_by(run))) / Nx.byte_size(x)
    [us, them] = in_turn([timed(run), &Peer.request(peer, ["time", model, &1])], 0.2)

    [duration(median(us)), duration(median(them)) | ratio(us, them, 1.0)] ++
      [figure(memory, 1), @most_memory, verdict(memory <= @most_memory)] ++
      Enum.map([run.(), Peer.request(peer, [model])], &figure(&1, 3)) ++
      in_jax(model, x, run, peer)
  end

  # These are bound by Scholar's algorithms, which compute and keep the distances of all pairs.
  defp in_jax(model, x, run, peer) when model in [:k_means, :k_means_runs, :neighbours] do
    Peer.request(peer, ["compile", EXLA.to_mlir_module(&fit(model, &1, nil), [x]).mlir_module])
    [us, them] = in_turn([timed(run), &Peer.request(peer, ["time", :in_jax, &1])], 0.1)
    temporaries = Peer.request(peer, ["jax_temporaries"]) / Nx.byte_size(x)
    [figure(median_ratio(us, them)), figure(temporaries, 1)]
  end

  defp in_jax(_model, _x, _run, _peer), do: ["", ""]

  @doc "Fits a model, and gives one number by which to compare it."
  @spec fit(atom(), Nx.Tensor.t(), Nx.Tensor.t() | nil) :: Nx.Tensor.t()
  def fit(:k_means, x, _labels), do: inertia(x, 1)
  def fit(:k_means_runs, x, _labels), do: inertia(x, 10)

  def fit(:neighbours, x, _labels) do
    {_indices, distances} = BruteKNN.predict(BruteKNN.fit(x, num_neighbors: 5), x[0..999])
    Nx.mean(distances)
  end

  def fit(:pca, x, _labels), do: Nx.sum(PCA.fit(x, num_components: 16).explained_variance_ratio)

  def fit(:linear, x, labels),
    do: Nx.sum(Nx.abs(LinearRegression.fit(x, Nx.as_type(labels, :f32)).coefficients))

  def fit(:logistic, x, labels) do
    model = LogisticRegression.fit(x, labels, num_classes: 10, max_iterations: 20, alpha: 1.0e-4)
    Nx.mean(Nx.equal(LogisticRegression.predict(model, x), labels))
  end

  defp inertia(x, runs) do
    model = KMeans.fit(x, num_clusters: 50, num_runs: runs, key: Nx.Random.key(1))
    Nx.divide(model.inertia, Nx.size(x))
  end

  @spec data() :: {Nx.Tensor.t(), Nx.Tensor.t()}
  def data do
    draw = fn key ->
      {centres, key} = Nx.Random.normal(key, shape: {50, elem(@shape, 1)})
      {clusters, key} = Nx.Random.randint(key, 0, 50, shape: {elem(@shape, 0)})
      {noise, _key} = Nx.Random.normal(key, shape: @shape)
      {Nx.add(Nx.take(centres, clusters), noise), Nx.remainder(clusters, 10)}
    end

    EXLA.jit_apply(draw, [Nx.Random.key(0)])
  end
end

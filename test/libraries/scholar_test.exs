defmodule EXLA.Libraries.ScholarTest do
  use EXLA.LibraryCase, async: true

  alias Scholar.Cluster.KMeans
  alias Scholar.Decomposition.PCA
  alias Scholar.Linear.{LinearRegression, RidgeRegression}
  alias Scholar.NaiveBayes.Gaussian
  alias Scholar.Neighbors.{BruteKNN, KDTree}
  alias Scholar.Preprocessing.StandardScaler

  @compile {:no_warn_undefined, [BruteKNN, Gaussian, KDTree, KMeans, LinearRegression, PCA]}
  @compile {:no_warn_undefined, [Nx, Nx.Random, RidgeRegression, StandardScaler]}
  @moduletag :scholar

  setup do
    iris = recorded(:iris)
    %{iris: iris, x: Nx.tensor(iris["x"]), unseen: Nx.tensor(iris["unseen"])}
  end

  test "a scaler finds no deviation in a constant column, and so leaves it as it is" do
    scaler = StandardScaler.fit(Nx.broadcast(1.0, {41, 1}), axes: [0])
    assert Nx.to_list(scaler.standard_deviation) == [[0.0]]
    assert Nx.to_list(StandardScaler.transform(scaler, Nx.tensor([[2.0]]))) == [[2.0]]
  end

  describe "gives what scikit-learn gives on Fisher's irises:" do
    test "scaling", %{iris: iris, x: x, unseen: unseen} do
      scaler = StandardScaler.fit(x, axes: [0])
      assert_near(StandardScaler.transform(scaler, unseen), iris["scaled"], 1.0e-5)
    end

    test "least squares", %{iris: iris, x: x} do
      model = LinearRegression.fit(x[[.., 0..2]], x[[.., 3]])
      assert_near(weights(model), iris["linear"], 1.0e-5)
    end

    for solver <- [:svd, :cholesky] do
      test "ridge regression by #{solver}", %{iris: iris, x: x} do
        model =
          RidgeRegression.fit(x[[.., 0..2]], x[[.., 3]], alpha: 2.0, solver: unquote(solver))

        assert_near(weights(model), iris["ridge"], 1.0e-5)
      end
    end

    test "principal components, up to their signs", %{iris: iris, x: x} do
      model = PCA.fit(x, num_components: 2)
      agreement = Nx.dot(model.components, [1], Nx.tensor(iris["components"]), [1])
      assert_near(model.explained_variance, iris["variances"], 1.0e-5)
      assert_near(Nx.abs(agreement), [[1, 0], [0, 1]], 1.0e-5)
    end

    test "k-means", %{iris: iris, x: x} do
      model = KMeans.fit(x, num_clusters: 3, key: Nx.Random.key(1))
      centres = Nx.take(model.clusters, Nx.argsort(model.clusters[[.., 0]]))
      assert_near(centres, iris["centres"], 1.0e-5)
    end

    test "naive Bayes", %{iris: iris, x: x, unseen: unseen} do
      model = Gaussian.fit(x, Nx.tensor(iris["labels"]), num_classes: 3)
      assert_near(Gaussian.predict_probability(model, unseen), iris["bayes"], 1.0e-5)
    end

    for search <- [BruteKNN, KDTree] do
      test "neighbours by #{inspect(search)}", %{iris: iris, x: x, unseen: unseen} do
        model = unquote(search).fit(x, num_neighbors: 3)
        {_indices, distances} = unquote(search).predict(model, unseen)
        assert_near(distances, iris["distances"], 1.0e-4)
      end
    end
  end

  defp weights(model), do: Nx.concatenate([model.coefficients, Nx.reshape(model.intercept, {1})])
end

# Does one piece of eager work in this VM, with empty caches, and writes what that took to a file.
#
#     bin/mix run bench/support/eager_start.exs normal|stack|doctests|k_means|featurizer true|false FILE

Code.require_file("../../test/libraries/support/pretrained.exs", __DIR__)

defmodule Bench.EagerStart do
  @moduledoc false

  @doc "Returns the work to time."
  @spec prepare(String.t(), boolean()) :: (-> term())
  def prepare("normal", _direct?),
    do: fn -> Nx.Random.normal(Nx.Random.key(1), shape: {10, 10}) end

  def prepare("stack", _direct?) do
    parts = for n <- 1..2000, do: Nx.tensor([n, n + 0.5, -n])
    fn -> Nx.stack(parts) end
  end

  def prepare("doctests", direct?) do
    Application.put_env(:exla, :add_backend_on_inspect, false)
    ExUnit.start(autorun: false, formatters: [], max_cases: 1, exclude: [direct: not direct?])
    Enum.each(~w(support/examples doctest_test), &Code.require_file("test/nx/#{&1}.exs"))
    fn -> %{failures: 0} = ExUnit.run() end
  end

  def prepare("k_means", _direct?) do
    x = Nx.tensor(for _ <- 1..150, do: for(_ <- 1..4, do: :rand.normal()))
    fn -> Scholar.Cluster.KMeans.fit(x, num_clusters: 3, key: Nx.Random.key(1)) end
  end

  def prepare("featurizer", _direct?) do
    {:ok, featurizer} = Bumblebee.load_featurizer(EXLA.Test.Pretrained.repository(:resnet))
    image = &Nx.reshape(Nx.from_binary(:rand.bytes(&1 * &2 * 3), :u8), {&1, &2, 3})
    Bumblebee.apply_featurizer(featurizer, image.(300, 400))
    new_size = image.(480, 640)
    fn -> Bumblebee.apply_featurizer(featurizer, new_size) end
  end

  @spec count(list(), map(), map(), :counters.counters_ref()) :: :ok
  def count(_event, _measurements, _metadata, counter), do: :counters.add(counter, 1, 1)
end

[name, direct, file] = System.argv()
Application.put_env(:exla, :disk_cache, false)
Application.put_env(:exla, :direct, direct == "true")
Nx.default_backend(EXLA.Backend)
:rand.seed(:exsss, 1)

# Starting the client and loading code are the same on both paths.
EXLA.Client.fetch!(:host)
for app <- [:nx, :exla], do: :code.ensure_modules_loaded(Application.spec(app, :modules))

work = Bench.EagerStart.prepare(name, direct == "true")
counter = :counters.new(1, [])
:ok = :telemetry.attach(:eager_start, [:exla, :compilation], &Bench.EagerStart.count/4, counter)
{microseconds, _result} = :timer.tc(work)
File.write!(file, :erlang.term_to_binary({microseconds / 1.0e6, :counters.get(counter, 1)}))

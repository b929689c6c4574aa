for file <- ~w(table runtimes executables arrays/row),
    do: Code.require_file("../#{file}.exs", __DIR__)

for file <- ~w(elementwise reductions movement linear compositions),
    do: Code.require_file("../arrays/#{file}.exs", __DIR__)

defmodule Bench.Tables.Arrays do
  @moduledoc "The sweep over Nx's operations. The files of arrays/ have its rows."

  import Bench.Table

  alias Bench.Arrays.{Compositions, Elementwise, Linear, Movement, Reductions, Row}
  alias Bench.{Executables, Peer, Runtimes}

  @targets %{any: 1.5, mean: 0.6, passes_off: 1.1}
  @turns [rounds: 5, seconds: 0.005, pause: 3]
  # Seconds, after which warm caches make no difference.
  @long 0.015
  @peers %{"numpy" => "NumPy", "torch" => "PyTorch", "jax" => "JAX"}
  @kinds %{"b" => :u, "u" => :u, "i" => :s, "f" => :f, "c" => :c}

  @spec cases() :: [Row.case()]
  def cases do
    [Elementwise, Reductions, Movement, Linear, Compositions]
    |> Enum.flat_map(& &1.rows())
    |> Enum.flat_map(&Row.cases/1)
  end

  @doc "Prints the rows with a ratio `above` this or another miss, and then a summary of all."
  @spec print([Row.case()], integer(), number()) :: :ok
  def print(cases, seed, above) do
    peer = Peer.start(Runtimes.python(:arrays), "arrays_side.py")
    IO.puts("The seed is #{seed}.\n")

    header(
      ["Row", "Operand", "Compiled", "Fastest peer", "Ratio", "Eager", "Ratio to an eager peer"] ++
        ["Against passes off", "Temporaries", "With passes off", "Misses"]
    )

    results =
      in_folder(fn folder ->
        for case <- cases do
          result = apart(fn -> measure(case, seed, peer, folder) end)

          if max(result.ratio, result.eager_ratio) > above or misses(result) != [],
            do: show(result)

          result
        end
      end)

    summarize(Enum.reject(results, &(&1.case.shape == :tiny)))
  end

  defp measure(%{row: row} = case, seed, peer, folder) do
    {tensors, numbers} = draw(case, seed, peer, folder)
    peers = Peer.request(peer, ["prepare", pairs(row.python)])
    fun = &row.fun.(Map.merge(&1, numbers))

    [compiled, plain] =
      for off <- [[], EXLA.Passes.for_speed()] do
        run = EXLA.compile(fun, [tensors], disabled_passes: off)
        fn -> run.(tensors) end
      end

    eager = fn -> fun.(tensors) end
    theirs = for mode <- ~w(compiled eager), do: &Peer.request(peer, ["time", mode, &1])
    agrees? = Enum.all?([compiled, eager], &agrees?(&1.(), row, peer, folder))
    sides = Enum.map(Enum.map([compiled, plain, eager], &timed/1) ++ theirs, &warmed/1)
    [us, without, eagerly, them, them_eagerly] = in_turn(sides, @turns)
    executables = Enum.map([compiled, plain], &hd(Executables.run_by(&1)))
    same? = match?([_], Enum.uniq_by(executables, & &1.ref))
    largest = Enum.max_by([compiled.() | Map.values(tensors)], &Nx.byte_size/1)

    %{
      case: case,
      operand: Enum.max_by(Map.values(tensors), &Nx.size/1, fn -> largest end).shape,
      times: Enum.map([us, them, eagerly], &median/1),
      peer: @peers[peers["compiled"]],
      ratio: median_ratio(us, them),
      eager_ratio: median_ratio(eagerly, them_eagerly),
      passes_ratio: if(same?, do: 1, else: median_ratio(us, without)),
      temporaries: Enum.map(executables, &Executables.temporaries/1),
      largest: Nx.byte_size(largest),
      agrees?: agrees?
    }
  end

  # The side before has had the caches.
  defp warmed(side), do: &with(first when first < @long <- side.(&1), do: side.(&1))

  defp draw(%{row: row} = case, seed, peer, folder) do
    described = %{Map.delete(case, :row) | axis: case.axis || 0}
    described = Map.merge(described, %{variables: row.variables, where: pairs(row.where)})

    for {name, value} <- Peer.request(peer, ["draw", seed, described, folder]) do
      {String.to_existing_atom(name), variable(value, Path.join(folder, name))}
    end
    |> Map.new()
    |> Map.split_with(fn {_name, value} -> is_struct(value, Nx.Tensor) end)
  end

  defp variable(%{"kind" => kind, "bytes" => bytes, "shape" => shape}, path),
    do:
      path
      |> File.read!()
      |> Nx.from_binary({@kinds[kind], 8 * bytes})
      |> Nx.reshape(List.to_tuple(shape))

  defp variable(sizes, _path) when is_list(sizes), do: List.to_tuple(sizes)
  defp variable(number, _path), do: number

  defp pairs(keyword), do: Enum.map(keyword, &Tuple.to_list/1)

  defp agrees?(result, row, peer, folder) do
    path = Path.join(folder, "result")
    File.write!(path, Nx.to_binary(result))

    Peer.request(peer, [
      "agrees",
      path,
      Peer.dtype(result.type),
      Tuple.to_list(result.shape),
      row.check
    ])
  end

  defp misses(%{case: %{shape: shape, row: row}, temporaries: [ours, plain]} = result) do
    for {miss, true} <- [
          result: not result.agrees?,
          time: shape != :tiny and result.ratio > @targets.any,
          eager: shape != :tiny and result.eager_ratio > @targets.any,
          passes: result.passes_ratio > @targets.passes_off,
          # A kernel's few words of results are not worth a miss.
          memory: ours > plain + div(result.largest, 100) or (row.lean? and ours > result.largest)
        ],
        do: miss
  end

  defp show(%{times: [us, them, eagerly]} = result) do
    line(
      ["`#{result.case.name}`", Enum.join(Tuple.to_list(result.operand), "x"), duration(us)] ++
        ["#{duration(them)} (#{result.peer})", figure(result.ratio), duration(eagerly)] ++
        Enum.map([result.eager_ratio, result.passes_ratio], &figure/1) ++
        Enum.map(result.temporaries, &"#{figure(&1 / 1.0e6, 1)} MB") ++
        [Enum.join(misses(result), ", ")]
    )
  end

  defp summarize([]), do: :ok

  defp summarize(large) do
    mean = fn key -> :math.exp(Enum.sum(Enum.map(large, &:math.log(&1[key]))) / length(large)) end
    missed = Enum.frequencies(Enum.flat_map(large, &misses/1))
    IO.puts("")
    header(["Of #{length(large)} large rows", "Measured", "Target", "Met"])

    for {name, key} <- [compiled: :ratio, eager: :eager_ratio] do
      line([
        "Geometric mean, #{name}",
        figure(mean.(key)),
        @targets.mean,
        verdict(mean.(key) <= @targets.mean)
      ])
    end

    for {miss, name} <- [
          result: "Results that differ",
          time: "Compiled, above #{@targets.any} of the fastest peer",
          eager: "Eager, above #{@targets.any} of the fastest eager peer",
          passes: "Above #{@targets.passes_off} of the time with the passes off",
          memory: "With temporaries that are too large"
        ],
        do: line([name, missed[miss] || 0, 0, verdict(missed[miss] == nil)])

    :ok
  end
end

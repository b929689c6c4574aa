defmodule Bench.Kernels do
  @moduledoc "The rows for sorting, scans and linear algebra, lowered as they are for Nx."

  import Bench.Row

  alias EXLA.{Executable, Ops, Typespec}
  alias EXLA.StableHLO, as: HLO

  @long {2 ** 20}

  @spec rows() :: [Bench.Table.row()]
  def rows do
    [
      {"`sort` of 2^20 f32", {:ratio, 0.1}, &along(&1, :sort, {:f, 32})},
      {"`argsort` of 2^20 f32", {:ratio, 0.15}, &along(&1, :argsort, {:s, 32})},
      {"`cumulative_sum` of 2^20 f32", {:ratio, 0.3}, &along(&1, :cumulative_sum, {:f, 32})},
      {"`top_k` of 50 in 8x50,000", {:ratio, 1.0}, &top_k/1}
    ] ++
      for name <- [:qr, :eigh, :svd, :lu, :cholesky, :solve],
          {size, shape} <- [{"512x512", {512, 512}}, {"1,000 of 8x8", {1000, 8, 8}}],
          do: {"`#{name}`, #{size}", {:ratio, 1.0}, &decompose(&1, name, shape)}
  end

  defp along(jax, name, type) do
    lower = &Ops.lower(name, Typespec.tensor(type, @long), &1 ++ [[axis: 0]])
    against(jax, "#{name}", lower, [normal(@long)])
  end

  defp top_k(jax),
    do: against(jax, "top_k", &Ops.Ordering.top_k(hd(&1), 50), [normal({8, 50_000})])

  defp decompose(jax, name, shape) do
    matrices = Typespec.tensor({:f, 32}, shape)
    vectors = Typespec.to_shape(matrices, Tuple.delete_at(shape, tuple_size(shape) - 1))

    {inputs, results} =
      case name do
        :qr -> {[normal(shape)], [matrices, matrices]}
        :eigh -> {[definite(shape)], [vectors, matrices]}
        :svd -> {[normal(shape)], [matrices, vectors, matrices]}
        :lu -> {[normal(shape)], [matrices, matrices, matrices]}
        :cholesky -> {[definite(shape)], [matrices]}
        :solve -> {[definite(shape), normal(vectors.shape)], [vectors]}
      end

    against(jax, "#{name}", &Ops.Decompositions.lower(name, &1, results), inputs)
  end

  defp definite(shape) do
    {last, inputs} = {tuple_size(shape) - 1, [normal(shape, elem(shape, 1) ** -0.5)]}
    batch = Enum.to_list(0..(last - 2)//1)

    gram = fn [x] ->
      square = HLO.dot(x, x, batch: {batch, batch}, contract: {[last], [last]})
      HLO.add(square, Ops.lower(:eye, x.typespec, []))
    end

    inputs |> compile(gram) |> Executable.run([inputs]) |> hd() |> hd()
  end
end

defmodule EXLA.Defn.Sharding do
  @moduledoc false
  # A sharded function is called with each partition's slices, and traced for the whole tensors.

  alias EXLA.{Compat, Tensors, Typespec}
  alias EXLA.Defn.Options
  alias EXLA.StableHLO.Sharding
  alias Nx.Defn.Composite
  alias Nx.Tensor, as: T

  @doc "Returns the variables at their whole sizes, and options with a sharding for each tensor."
  @spec prepare([Nx.Container.t()], term(), term(), Options.t()) ::
          {[Nx.Container.t()], Options.t()}
  def prepare(vars, %Nx.Mesh{shape: shape} = mesh, given, options) do
    leaves = Composite.flatten_list(vars)
    shardings = Enum.zip_with(leaves, for_each_leaf!(given, vars, length(leaves)), &by_index!/2)

    if Enum.any?(leaves, &Compat.donatable?/1),
      do: raise(ArgumentError, "donation is not currently supported with sharded execution")

    if options.debug_nans,
      do:
        raise(ArgumentError, "a sharded function cannot have :debug_nans, which needs callbacks")

    grow = fn leaf, [sharding | rest] ->
      {resize(leaf, Sharding.whole(Tensors.typespec(leaf), sharding, shape)), rest}
    end

    {vars, []} = Enum.map_reduce(vars, shardings, &Composite.traverse(&1, &2, grow))
    options = %{options | target: EXLA.Target.sharded(options.target)}
    {vars, %{options | mesh: mesh, input_shardings: shardings, lazy_transfers: :never}}
  end

  def prepare(_vars, mesh, _shardings, _options),
    do: raise(ArgumentError, "expected an Nx.Mesh, got: #{inspect(mesh)}")

  @doc "Raises unless there are arguments for each partition of the mesh."
  @spec check_partitions!([list()], Options.t()) :: :ok
  def check_partitions!(args_list, %{mesh: mesh, client: client}) do
    count = Sharding.count!(mesh.shape)
    found = length(args_list)

    cond do
      count > client.device_count ->
        raise ArgumentError,
              "the mesh #{inspect(mesh.shape)} takes #{count} devices, " <>
                "but the client #{inspect(client.name)} has #{client.device_count}"

      count != found ->
        raise ArgumentError,
              "expected #{count} list(s) of arguments, one for each partition, got #{found}"

      length(Enum.uniq_by(args_list, &length/1)) > 1 ->
        raise ArgumentError, "expected every partition to be given the same number of tensors"

      true ->
        :ok
    end
  end

  @doc "The templates of one partition's results."
  @spec parts(Nx.Container.t(), [Typespec.t()]) :: Nx.Container.t()
  def parts(output, typespecs) do
    shrink = fn template, [typespec | rest] -> {resize(template, typespec), rest} end
    elem(Composite.traverse(output, typespecs, shrink), 0)
  end

  defp resize(%T{vectorized_axes: axes} = tensor, %Typespec{shape: shape}) do
    {vectorized, sizes} = Enum.split(Tuple.to_list(shape), length(axes))
    axes = Enum.zip(Keyword.keys(axes), vectorized)
    %{tensor | shape: List.to_tuple(sizes), vectorized_axes: axes}
  end

  defp for_each_leaf!(nil, _vars, _count),
    do: raise(ArgumentError, "input_shardings are required for sharding")

  # One for each argument serves all the tensors in it.
  defp for_each_leaf!(given, vars, count)
       when length(given) == length(vars) and length(given) != count,
       do: Enum.concat(Enum.zip_with(given, vars, &List.duplicate(&1, Composite.count(&2))))

  defp for_each_leaf!(given, _vars, count), do: tap(given, &Sharding.check_count!(&1, count))

  # Vectorised axes come first in the data, and can be named like any other.
  defp by_index!(%T{vectorized_axes: axes} = tensor, sharding) when is_map(sharding) do
    index = fn dimension ->
      Enum.find_index(axes, &(elem(&1, 0) == dimension)) ||
        length(axes) + Nx.axis_index(tensor, dimension)
    end

    indexed = Map.new(sharding, fn {dimension, along} -> {index.(dimension), along} end)

    if map_size(indexed) < map_size(sharding),
      do: raise(ArgumentError, "a dimension is given twice in #{inspect(sharding)}")

    indexed
  end

  defp by_index!(_tensor, other), do: other
end

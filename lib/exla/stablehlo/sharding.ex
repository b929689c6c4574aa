defmodule EXLA.StableHLO.Sharding do
  @moduledoc """
  How the parameters of a program are divided over a mesh of devices.

  A mesh is a tuple of sizes. A sharding maps each dimension that is divided to the
  axes of the mesh that divide it: `%{0 => [1]}` cuts the rows along the mesh's second axis.

      iex> rows = EXLA.Typespec.tensor({:f, 32}, {2, 5})
      iex> to_string(EXLA.StableHLO.Sharding.whole(rows, %{0 => [1]}, {3, 4}))
      "f32[8][5]"
  """

  alias EXLA.Graph.Syntax
  alias EXLA.Typespec

  @type mesh :: tuple()
  @type t :: %{integer() => [non_neg_integer()]}

  @doc """
  The typespec of the whole of which each device holds a `part`.

      iex> part = EXLA.Typespec.tensor({:u, 8}, {5})
      iex> EXLA.StableHLO.Sharding.whole(part, %{0 => [0, 1]}, {2, 3}).shape
      {30}
  """
  @spec whole(Typespec.t(), t(), mesh()) :: Typespec.t()
  def whole(%Typespec{} = part, sharding, mesh) do
    sizes =
      Enum.zip_with(
        Tuple.to_list(part.shape),
        axes!(part, sharding, mesh),
        &(&1 * cuts(&2, mesh))
      )

    Typespec.to_shape(part, List.to_tuple(sizes))
  end

  @doc false
  @spec count!(term()) :: pos_integer()
  def count!(mesh) do
    unless is_tuple(mesh) and Enum.all?(Tuple.to_list(mesh), &(is_integer(&1) and &1 > 0)),
      do: raise(ArgumentError, "expected a mesh to be a tuple of sizes, got: #{inspect(mesh)}")

    Tuple.product(mesh)
  end

  @doc false
  @spec check_count!(term(), non_neg_integer()) :: :ok
  def check_count!(shardings, count) when length(shardings) == count, do: :ok

  def check_count!(shardings, count) do
    found = if is_list(shardings), do: length(shardings), else: inspect(shardings)
    raise ArgumentError, "expected #{count} input sharding configuration(s), got #{found}"
  end

  @doc false
  @spec declaration(mesh(), String.t()) :: iolist()
  def declaration(mesh, name) do
    count!(mesh)
    axes = Enum.with_index(Tuple.to_list(mesh), &[axis(&2), "=#{&1}"])
    ["sdy.mesh ", symbol(name), " = <[", Enum.intersperse(axes, ", "), "]>\n"]
  end

  # An open dimension lets Shardy cut the parameter further, and the caller's slices would no
  # longer fit. Naming the other axes as replicated rules that out.
  @doc false
  @spec attribute(Typespec.t(), t(), mesh(), String.t()) :: Syntax.attribute()
  def attribute(typespec, sharding, mesh, name) do
    axes = axes!(typespec, sharding, mesh)

    for {size, along} <- Enum.zip(Tuple.to_list(typespec.shape), axes),
        rem(size, cuts(along, mesh)) != 0 do
      raise ArgumentError,
            "cannot divide the #{size} of #{typespec} into #{cuts(along, mesh)} parts"
    end

    dimensions =
      Enum.map_intersperse(axes, ", ", &[?{, Enum.map(&1, fn a -> [axis(a), ", "] end), "?}"])

    replicated =
      case Enum.to_list(0..(tuple_size(mesh) - 1)//1) -- Enum.concat(axes) do
        [] -> []
        unused -> [", replicated={", Enum.map_intersperse(unused, ", ", &axis/1), ?}]
      end

    {:mlir, ["#sdy.sharding<", symbol(name), ", [", dimensions, ?], replicated, ?>]}
  end

  # The function has that name.
  defp symbol("main"), do: symbol("main_mesh")
  defp symbol(name) when is_binary(name) and name != "", do: Syntax.symbol(name)

  defp symbol(other),
    do: raise(ArgumentError, "expected a mesh's name to be a string, got: #{inspect(other)}")

  defp axis(index), do: ~s("axis_#{index}")

  defp cuts(axes, mesh), do: axes |> Enum.map(&elem(mesh, &1)) |> Enum.product()

  # The mesh's axes for each dimension.
  defp axes!(%{shape: shape} = typespec, sharding, mesh) when is_map(sharding) do
    count!(mesh)
    rank = tuple_size(shape)

    by_dimension =
      Map.new(Map.to_list(sharding), fn
        {dimension, axes} when dimension in -rank..(rank - 1)//1 and is_list(axes) ->
          {Integer.mod(dimension, rank), axes}

        {dimension, axes} ->
          raise ArgumentError,
                "expected a dimension of #{typespec} and a list of mesh axes, " <>
                  "got: #{inspect(dimension)} => #{inspect(axes)}"
      end)

    if map_size(by_dimension) < map_size(sharding),
      do: raise(ArgumentError, "a dimension is given twice in #{inspect(sharding)}")

    by_dimension |> Map.values() |> Enum.concat() |> check_axes!(tuple_size(mesh))
    for dimension <- 0..(rank - 1)//1, do: Map.get(by_dimension, dimension, [])
  end

  defp axes!(_typespec, sharding, _mesh) do
    raise ArgumentError,
          "expected a sharding to map dimensions to mesh axes, got: #{inspect(sharding)}"
  end

  defp check_axes!(axes, count) do
    for axis <- axes, axis not in 0..(count - 1)//1 do
      raise ArgumentError, "axis #{inspect(axis)} is not valid for mesh with #{count} axes"
    end

    for axis <- axes -- Enum.uniq(axes),
        do: raise(ArgumentError, "axis #{axis} was used twice in the same input sharding")
  end
end

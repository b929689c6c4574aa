defmodule EXLA.StableHLO.Collectives do
  @moduledoc """
  Operations between the replicas of a program that is compiled with `:num_replicas`.

  `groups` is the number of replicas, or lists of equal length that hold each replica once.
  Replicas exchange data within their group, in the group's order.
  """

  alias EXLA.StableHLO.{Builder, Elementwise, Value}
  alias EXLA.Typespec

  @type groups :: pos_integer() | [[non_neg_integer(), ...], ...]
  @type combiner :: (Value.t(), Value.t() -> Value.t())

  @doc """
  The number of this replica, as a `{:u, 32}`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([], &HLO.replica_id/0, client: :two_devices, replicas: 2)
      [0, 1]
  """
  @spec replica_id() :: Value.t()
  def replica_id, do: Builder.op(:replica_id, [], Typespec.tensor({:u, 32}, {}))

  @doc """
  Combines each element over the group. `combine` is a sum, product, minimum or maximum.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([], fn -> HLO.all_reduce(HLO.replica_id(), 2) end, client: :two_devices, replicas: 2)
      [1, 1]
  """
  @spec all_reduce(Value.t(), groups(), combiner()) :: Value.t()
  def all_reduce(x, groups, combine \\ &Elementwise.add/2),
    do: reducing(:all_reduce, x, x.typespec, [replica_groups: lists!(groups)], combine)

  @doc """
  Joins the group's values along `axis`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[5]], &HLO.all_gather(&1, 2, 0), client: :two_devices, replicas: 2)
      [[5, 5], [5, 5]]
  """
  @spec all_gather(Value.t(), groups(), Value.axis()) :: Value.t()
  def all_gather(x, groups, axis) do
    attributes = [replica_groups: lists!(groups), all_gather_dim: axis]
    Builder.op(:all_gather, [x], grown(x.typespec, x, axis, groups), attributes)
  end

  @doc """
  As `all_reduce/3`, but each replica gets only its part of `axis`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1, 2]], &HLO.reduce_scatter(&1, 2, 0), client: :two_devices, replicas: 2)
      [[2], [4]]
  """
  @spec reduce_scatter(Value.t(), groups(), Value.axis(), combiner()) :: Value.t()
  def reduce_scatter(x, groups, axis, combine \\ &Elementwise.add/2) do
    attributes = [replica_groups: lists!(groups), scatter_dimension: axis]
    reducing(:reduce_scatter, x, part(x, axis, groups), attributes, combine)
  end

  @doc """
  Sends each replica its part of the axis `split`, and joins what arrives along `join`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1, 2]], &HLO.all_to_all(&1, 2, 0, 0), client: :two_devices, replicas: 2)
      [[1, 1], [2, 2]]
  """
  @spec all_to_all(Value.t(), groups(), Value.axis(), Value.axis()) :: Value.t()
  def all_to_all(x, groups, split, join) do
    Builder.op(:all_to_all, [x], x |> part(split, groups) |> grown(x, join, groups),
      replica_groups: lists!(groups),
      split_dimension: split,
      concat_dimension: join,
      split_count: size(groups)
    )
  end

  @doc """
  Sends `x` along each `{from, to}`. A replica that is sent nothing gets zeros.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([5], &HLO.collective_permute(&1, [{0, 1}]), client: :two_devices, replicas: 2)
      [0, 5]
  """
  @spec collective_permute(Value.t(), [{non_neg_integer(), non_neg_integer()}]) :: Value.t()
  def collective_permute(x, pairs),
    do: Builder.op(:collective_permute, [x], x.typespec, source_target_pairs: pairs)

  defp reducing(name, x, typespec, attributes, combine) do
    scalar = Value.resized(x, [])
    region = Builder.region([scalar, scalar], &apply(combine, &1))
    Builder.op(name, [x], typespec, attributes, [region])
  end

  defp grown(%{shape: shape} = typespec, x, axis, groups) do
    Value.sizes!(x, [axis])
    Typespec.to_shape(typespec, put_elem(shape, axis, elem(shape, axis) * size(groups)))
  end

  defp part(x, axis, groups) do
    [dim] = Value.sizes!(x, [axis])
    count = size(groups)

    if rem(dim, count) != 0,
      do: raise(ArgumentError, "cannot divide axis #{axis} of #{x.typespec} by #{count} replicas")

    Value.resized(x, List.replace_at(Value.dims(x), axis, div(dim, count)))
  end

  defp size(groups), do: length(hd(lists!(groups)))

  defp lists!(count) when count in 1..65_536, do: [Enum.to_list(0..(count - 1))]

  defp lists!(groups) do
    with [[_ | _] = first | _] <- groups,
         true <- Enum.all?(groups, &(is_list(&1) and length(&1) == length(first))),
         true <-
           Enum.sort(Enum.concat(groups)) ===
             Enum.to_list(0..(length(groups) * length(first) - 1)) do
      groups
    else
      _ ->
        raise ArgumentError,
              "expected a number of replicas, or lists of equal length that hold each once, " <>
                "got: #{inspect(groups, charlists: :as_lists)}"
    end
  end
end

defmodule EXLA.Ops.Decompositions do
  @moduledoc false
  # Linear algebra on the host and on CUDA, by `native/compute`. Elsewhere
  # Nx's own algorithms are compiled.

  import EXLA.Ops.Types

  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.{Kernels, Value}
  alias EXLA.Typespec

  @type name :: :qr | :eigh | :svd | :lu | :determinant | :cholesky | :solve

  # `:eps` is absolute, so Nx's own would make zero of all that is in a matrix of small numbers.
  @default_eps %{qr: 1.0e-10, eigh: 1.0e-4}

  @doc "Returns values of the given typespecs, which also say whether factors are full or reduced."
  @spec lower(name(), [Value.t()], [Typespec.t()], Access.t()) :: [Value.t()]
  def lower(name, operands, typespecs, opts \\ [])

  def lower(:solve, [a, b], [%{shape: shape} = out], opts)
      when tuple_size(shape) < tuple_size(a.typespec.shape) do
    column = Tuple.insert_at(shape, tuple_size(shape), 1)
    [x] = lower(:solve, [a, HLO.reshape(b, column)], [%{out | shape: column}], opts)
    [HLO.reshape(x, shape)]
  end

  def lower(name, operands, typespecs, opts) do
    type = floating(List.last(typespecs).type)
    config = config(name, opts[:eps])
    results = Enum.map(typespecs, &%{&1 | type: floating(&1.type)})

    target(name, type)
    |> Kernels.call(Enum.map(operands, &cast(&1, type)), results, config, Atom.to_string(name))
    |> Enum.zip_with(typespecs, &cast(&1, &2.type))
  end

  defp config(name, eps) when is_map_key(@default_eps, name) and is_number(eps),
    do: if(eps == @default_eps[name], do: [], else: [eps: eps / 1])

  defp config(_name, _eps), do: []

  defp floating({kind, bits} = type) when kind in [:f, :bf, :c] and bits >= 16, do: type
  defp floating(_integer_or_f8), do: {:f, 32}

  defp target(name, {kind, bits}) when name in [:qr, :eigh],
    do: "#{name}_cpu_custom_call_#{kind}#{bits}"

  defp target(name, _type), do: "exla_#{name}"
end

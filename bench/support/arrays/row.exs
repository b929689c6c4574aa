defmodule Bench.Arrays.Row do
  @moduledoc """
  One line of the sweep: an expression of Nx, the same in Python, and what to try it on.

  The expression's variables are drawn by operands.py, which says what each name stands for. `a` is each
  axis in turn. In Python, `xp` is each peer's array API, and a peer that fails on a line is left out of it.
  """

  @enforce_keys [:source, :variables, :fun, :python]
  defstruct @enforce_keys ++
              [
                types: [:f32],
                shapes: [:square],
                where: [],
                check: "r",
                lean?: false,
                eager?: true
              ]

  @typedoc """
  `:python` has expressions for `:all` peers, or for `:numpy`, `:torch` or `:jax`, of which the fastest counts.
  `:where` defines further variables, and `:check` what is compared of a result `r`, both in Python.
  A `:lean?` row may have no temporary that is larger than its operands or its result.
  """
  @type t :: %__MODULE__{}
  @type case :: %{name: String.t(), row: t(), type: atom(), shape: atom(), axis: integer() | nil}

  @ranks %{vector: 1, tiny: 2, square: 2, tall: 2, wide: 2, batched: 3}
  @operators [*: 2, +: 2, -: 1, -: 2, /: 2, **: 2, <: 2, >: 2, <=: 2, ==: 2]

  @spec row(Macro.t(), Macro.t(), keyword()) :: Macro.t()
  defmacro row(expression, python, options \\ []) do
    variables = for {name, _, nil} <- Macro.prewalker(expression), uniq: true, do: name
    bound = for name <- variables, do: {name, Macro.var(name, nil)}

    quote do
      fun = fn %{unquote_splicing(bound)} ->
        import Kernel, except: unquote(@operators), warn: false
        import Nx.Defn.Kernel, only: unquote(@operators), warn: false
        unquote(expression)
      end

      source = unquote(String.replace(Macro.to_string(expression), ~r/\s+/, " "))
      unquote(__MODULE__).new(source, unquote(variables), fun, unquote(python), unquote(options))
    end
  end

  @spec new(String.t(), [atom()], function(), String.t() | keyword(), keyword()) :: t()
  def new(source, variables, fun, python, options) do
    python = if is_binary(python), do: [all: python], else: python
    source = String.replace(source, "Nx.", "")

    struct!(
      __MODULE__,
      [source: source, variables: variables, fun: fun, python: python] ++ options
    )
  end

  @doc "The first type in every shape, and every other type in the first shape, along each axis."
  @spec cases(t()) :: [case()]
  def cases(%{types: [first_type | types], shapes: [first_shape | _] = shapes} = row) do
    for {type, shape} <-
          Enum.map(shapes, &{first_type, &1}) ++ Enum.map(types, &{&1, first_shape}),
        axis <- if(:a in row.variables, do: 0..(@ranks[shape] - 1), else: [nil]) do
      name = "#{row.source}, #{shape} #{type}#{axis && ", a = #{axis}"}"
      %{name: name, row: row, type: type, shape: shape, axis: axis}
    end
  end
end

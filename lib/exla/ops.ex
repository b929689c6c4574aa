defmodule EXLA.Ops do
  @moduledoc false
  # What each operation of Nx means, in StableHLO. None of it needs Nx.
  #
  # The names and arguments are those of the `Nx.Backend` callbacks, with a value in place of
  # each tensor. Nx has already checked them, and has worked out the typespec of the result.

  alias EXLA.Ops.{Aggregate, Binary, Indexed, Linear, Movement, Ordering, Signatures}
  alias EXLA.Ops.{Types, Unary, Windows}
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.Value
  alias EXLA.Typespec

  @families for family <- [Aggregate, Binary, Indexed, Linear, Movement, Ordering, Unary, Windows],
                name <- family.names(),
                into: %{},
                do: {name, family}

  @spec names() :: [atom()]
  def names, do: Map.keys(@families)

  @doc """
  Adds the operation to the program.

  The one option is the `:precision` of products.
  """
  @spec lower(atom(), Typespec.t(), [term()], keyword()) :: Value.t()
  def lower(name, %Typespec{} = out, args, opts \\ []) do
    check!(name, args)
    family = @families[name]

    result =
      if family == Linear,
        do: Linear.lower(name, out, args, opts[:precision] || :default),
        else: family.lower(name, out, args)

    # A family may leave its result in a wider type, or without its axes of size 1.
    narrow = if name == :as_type, do: &Types.cast/2, else: &Types.finish/2
    result |> narrow.(out.type) |> HLO.reshape(out.shape)
  end

  @doc "Raises unless the operation is known, with these arguments and options."
  @spec check!(atom(), [term()]) :: :ok
  def check!(name, args) do
    family =
      Map.get(@families, name) ||
        raise ArgumentError, "EXLA cannot compile the operation #{inspect(name)}"

    Signatures.check!(name, args, if(family == Binary, do: 2, else: 1))
  end
end

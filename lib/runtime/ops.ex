defmodule EXLA.Ops do
  @moduledoc false
  # What each operation of Nx means, in StableHLO. None of it needs Nx.
  #
  # The names and arguments are those of the `Nx.Backend` callbacks, with a value in place of
  # each tensor. Nx has already checked them, and has worked out the typespec of the result.

  alias EXLA.Ops.{Aggregate, Binary, Indexed, Linear, Movement, Ordering, Types, Unary, Windows}
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.Value
  alias EXLA.Typespec

  @families for family <- [Aggregate, Binary, Indexed, Linear, Movement, Ordering, Unary, Windows],
                name <- family.names(),
                into: %{},
                do: {name, family}

  @spec names() :: [atom()]
  def names, do: Map.keys(@families)

  @doc "Adds the operation to the program. The only option is the `:precision` of products."
  @spec lower(atom(), Typespec.t(), [term()], keyword()) :: Value.t()
  def lower(name, %Typespec{} = out, args, opts \\ []) do
    result =
      case @families do
        %{^name => Linear} -> Linear.lower(name, out, args, opts[:precision] || :default)
        %{^name => family} -> family.lower(name, out, args)
        %{} -> raise ArgumentError, "EXLA cannot compile the operation #{inspect(name)}"
      end

    # A family may leave its result in a wider type, or without its axes of size 1.
    result |> Types.cast(out.type) |> HLO.reshape(out.shape)
  end
end

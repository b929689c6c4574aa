defmodule EXLA.StableHLO.Control do
  @moduledoc """
  Loops, branches and calls out of the program.

  The functions given here are called once, while the program is built.
  They can use values from outside them.
  """

  alias EXLA.StableHLO.{Builder, Value}
  alias EXLA.Typespec

  @predicate Typespec.tensor({:pred, 8}, {})

  @doc """
  Replaces `state` with what `body` makes of it, for as long as `continue?` holds.

      iex> alias EXLA.StableHLO, as: HLO
      iex> small? = fn [x] -> HLO.compare(x, :lt, 1000) end
      iex> EXLA.Lists.run([1], &HLO.while([&1], small?, fn [x] -> [HLO.multiply(x, 2)] end))
      [1024]
  """
  @spec while([Value.t()], ([Value.t()] -> Value.t()), ([Value.t()] -> [Value.t()])) :: [
          Value.t()
        ]
  def while(state, continue?, body) do
    typespecs = Enum.map(state, & &1.typespec)

    {condition, asked} = Builder.region(typespecs, continue?, :own)
    {body, stepped} = Builder.region(typespecs, &tap(body.(&1), fn _ -> follow(asked) end), :own)

    Builder.expect!(condition.results, [@predicate], "the loop's condition to return")
    Builder.expect!(body.results, typespecs, "the loop's body to return")

    if effects?(stepped) do
      regions = [
        take_token(condition, asked),
        body |> take_token(stepped) |> return_token(stepped)
      ]

      Builder.effect(
        &Builder.emit(:while, state ++ [&1], typespecs ++ [&1.typespec], [], regions)
      )
    else
      Builder.emit(:while, state, typespecs, [], [condition, body])
    end
  end

  # A condition cannot return its token. If the body passed its own on
  # untouched, XLA would let later effects go ahead of the loop.
  defp follow(tokens), do: if(effects?(tokens), do: Builder.effect(&optimization_barrier([&1])))

  defp effects?({first, last}), do: first != last

  defp take_token(region, {first, _last}),
    do: %{region | parameters: region.parameters ++ [first]}

  defp return_token(region, {_first, last}), do: %{region | results: region.results ++ [last]}

  @doc """
  Computes only the branch that the scalar `predicate` picks.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([-3], &HLO.branch(HLO.compare(&1, :lt, 0), fn -> [HLO.negate(&1)] end, fn -> [&1] end))
      [3]
  """
  @spec branch(Value.t(), (-> [Value.t()]), (-> [Value.t()])) :: [Value.t()]
  def branch(predicate, on_true, on_false) do
    Builder.expect!([predicate], [@predicate], "to branch on")

    {[first, second] = regions, tokens} =
      Enum.unzip(
        for fun <- [on_true, on_false], do: Builder.region([], fn [] -> fun.() end, :outer)
      )

    typespecs = Enum.map(first.results, & &1.typespec)
    Builder.expect!(second.results, typespecs, "both branches to return")

    if Enum.any?(tokens, &effects?/1) do
      regions = Enum.zip_with(regions, tokens, &return_token/2)
      Builder.effect(&Builder.emit(:if, [predicate], typespecs ++ [&1.typespec], [], regions))
    else
      Builder.emit(:if, [predicate], typespecs, [], regions)
    end
  end

  @doc """
  Returns the values unchanged, and keeps XLA from optimising across them.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([1, 2], &HLO.optimization_barrier([&1, &2]))
      [1, 2]
  """
  @spec optimization_barrier([Value.t()]) :: [Value.t()]
  def optimization_barrier(values) do
    Builder.emit(:optimization_barrier, values, Enum.map(values, & &1.typespec))
  end

  @doc """
  Calls the XLA FFI handler registered as `target`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> qr = &HLO.custom_call("qr_cpu_custom_call_f32", [&1], [&1.typespec, &1.typespec])
      iex> EXLA.Lists.run([[[2.0]]], &HLO.dot(hd(qr.(&1)), List.last(qr.(&1))))
      [[2.0]]

  ## Options

    * `:config` - the handler's attributes, as `{name, mlir_text}` pairs
    * `:attributes` - more such pairs, for the operation itself
    * `:side_effect` - whether the call stays even if its results are unused; `false` by default
  """
  @spec custom_call(String.t(), [Value.t()], [Typespec.t()], keyword()) :: [Value.t()]
  def custom_call(target, operands, typespecs, opts \\ []) when is_binary(target) do
    opts = Keyword.validate!(opts, config: [], attributes: [], side_effect: false)

    ours = [
      call_target_name: target,
      api_version: {:mlir, "4 : i32"},
      has_side_effect: opts[:side_effect],
      backend_config: verbatim(opts[:config])
    ]

    {attributes, more} =
      Enum.map_reduce(ours, Map.new(verbatim(opts[:attributes])), fn {name, value}, theirs ->
        {value, theirs} = Map.pop(theirs, Atom.to_string(name), value)
        {{name, value}, theirs}
      end)

    Builder.emit(:custom_call, operands, typespecs, attributes ++ Enum.sort(more))
  end

  defp verbatim(pairs) do
    Enum.map(pairs, fn
      {name, text} when is_binary(text) -> {to_string(name), {:mlir, text}}
      other -> raise ArgumentError, "expected a name and its MLIR text, got: #{inspect(other)}"
    end)
  end
end

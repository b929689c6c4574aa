defmodule EXLA.Executable.Repairs do
  @moduledoc false
  # The XLA options that turn off the parts of a plugin that give wrong results.

  alias EXLA.Client.{Flags, Plugin}

  @disable "xla_disable_hlo_passes"
  @enable_only "xla_enable_hlo_passes_only"

  # Each has the last version of the PJRT API that it applies to, if later plugins may refuse it.
  @repairs [
    # Its minimum and maximum drop NaN.
    {{"xla_cpu_enable_fast_min_max", false}, :any},

    # It keeps a packed copy of a matrix argument, and goes on using
    # that when another buffer comes to lie at the same address.
    {{"xla_cpu_use_xnnpack", false}, {0, 81}},

    # It scrambles a gather from a constant, and takes a minute over a window of one.
    {{:disable_pass, "constant_folding"}, :any},

    # It treats floats as real numbers: it divides by multiplying with a reciprocal, regroups
    # constants, and cancels `log(exp(x))`. The graph's passes make those of its rewrites that pay.
    {{:disable_pass, "algsimp"}, :any},

    # It moves reshapes and transposes to where the graph's repairs have made sure of none.
    {{:disable_pass, "reshape-mover"}, :any}
  ]

  @for_gpus [
    # It folds constants with the same code. It cannot do without the simplifier.
    {:disable_pass, "constant_folding"},

    # It makes a plain copy of a slice in a loop, and forgets to keep that inside its tensor. And it
    # refuses the whole program if it cannot work a start out.
    {:disable_pass, "dynamic-slice-annotator"}
  ]

  @doc """
  The options that the plugin is given. The user's win over ours, but
  the passes that they disable, there or in `XLA_FLAGS`, add to ours.
  """
  @spec apply_to(EXLA.NIF.pairs(), Plugin.t(), disabled_passes :: [atom()]) :: EXLA.NIF.pairs()
  def apply_to(xla_options, %Plugin{} = plugin, disabled_passes) do
    off? = :xla_options in disabled_passes or :repairs in disabled_passes

    {passes, options} =
      Enum.split_with(
        if(off?, do: [], else: repairs(plugin)),
        &match?({:disable_pass, _name}, &1)
      )

    Map.new(plugin.xla_options ++ options ++ xla_options)
    |> disable(Keyword.values(passes), plugin.flags)
    |> Enum.sort()
  end

  defp repairs(%{cpu?: true, api_version: version}),
    do: for({row, last} <- @repairs, last == :any or version <= last, do: row)

  defp repairs(%{gpu?: gpu?}), do: if(gpu?, do: @for_gpus, else: [])

  @doc "The options with XLA's simplifier back on, or `nil` if it is on already."
  @spec with_simplifier(EXLA.NIF.pairs()) :: EXLA.NIF.pairs() | nil
  def with_simplifier(options) do
    passes = given(Map.new(options), "", @disable)

    if "algsimp" in passes do
      List.keystore(options, @disable, 0, {@disable, Enum.join(passes -- ["algsimp"], ",")})
    end
  end

  defp disable(options, [], _flags), do: options

  defp disable(options, passes, flags) do
    # XLA ends the process if it has both lists.
    if given(options, flags, @enable_only) == [] and is_binary(Map.get(options, @disable, "")) do
      names = Enum.uniq(passes ++ given(options, flags, @disable))
      Map.put(options, @disable, Enum.join(names, ","))
    else
      options
    end
  end

  defp given(options, flags, name) do
    lists = Flags.values(flags, name) ++ [to_string(options[name])]
    Enum.flat_map(lists, &String.split(&1, ",", trim: true))
  end
end

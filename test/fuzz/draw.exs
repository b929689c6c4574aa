defmodule EXLA.Fuzz.Draw do
  @moduledoc """
  Draws the program of a seed.

  Every tenth is a layer of a network. Of the rest, half are short chains of moves of one theme,
  since a compiler rewrites operations that are related. The others take moves of all themes,
  share values, and have several results. The host has some themes of its own besides.
  """

  import Enum, only: [random: 1]

  alias EXLA.Fuzz.Draw.{
    Big,
    Ciphers,
    Control,
    Convolutions,
    Corners,
    Data,
    Elementwise,
    Indexing,
    Layers,
    Linear,
    Pools,
    Reducing,
    Scope,
    Serving,
    Shaping,
    Training,
    Updates
  }

  alias EXLA.Fuzz.{Program, Quantizing}

  @most_operations 30

  # Each has the types that it starts from, and its moves. One that is named twice is twice as likely.
  @themes [
    arithmetic:
      {:float,
       ~w(arithmetic arithmetic arithmetic scale scale undo undo signs inverse rounding extreme)a},
    powers: {:float, ~w(exponential exponential power square inverse arithmetic signs)a},
    functions: {:any, ~w(function function function_of_two complex complex arithmetic select)a},
    conversions:
      {:any, ~w(convert convert there_and_back bitcast compare ring rounding reshape)a},
    logic: {:real, ~w(compare select select logic classify extreme extreme clip ring signs)a},
    integers: {:integer, ~w(division division shift bitwise bits ring ring power compare signs)a},
    layout:
      {:any, ~w(reshape transpose broadcast reverse slice pad concatenate stack rejoin ring)a},
    padding: {:real, ~w(pad pad slice slice concatenate reverse window conv empty)a},
    slices:
      {:real,
       ~w(slice slice put_slice slide slide embed update_in_place new_axis reshape rejoin ring)a},
    indices:
      {:real, ~w(take take take_along_axis gather scatter look_up transpose reshape ring pad)a},
    reductions:
      {:any,
       ~w(reduce reduce reduce position broadcast transpose reshape concatenate pad ring dot)a},
    windows: {:real, ~w(window window window_scatter scan sort top_k pad reverse convert fold)a},
    products:
      {:any,
       ~w(dot dot dot conv transpose reshape concatenate reverse broadcast scale ring slice)a},
    composites:
      {:float,
       ~w(composite composite statistic statistic softmax softmax fourier solve decompose noise)a},
    control: {:real, ~w(branch branch loop loop ring ring transpose put_slice slice convert)a},
    narrow_types:
      {:narrow, ~w(branch branch branch loop transpose transpose transpose ring convert)a},
    large:
      {:large,
       ~w(reduce reduce position dot dot softmax scan sort top_k window transpose slide take ring function)a},
    reducers:
      {:real, ~w(fold fold fold branch loop ring select sort top_k fourier decompose dot)a},
    transforms:
      {:float,
       ~w(gradient gradient vectorize vectorize arithmetic reduce window conv dot take slice pad branch loop)a}
  ]

  # These reach the passes and kernels that the themes above leave out.
  @host_chains [
    convolutions:
      {:float, ~w(filter filter input_gradient kernel_gradient kernel_gradient ring)a},
    updates: {:real, ~w(swaps swaps guarded_updates guarded_updates ring)a},
    corners:
      {:float,
       ~w(huge_stride empty_product many_systems transposed_product transposed_product branching_fold
          repeated_row embedding softmax pairs pairs)a},
    ciphers: {:integer, ~w(cipher)a},
    pools: {:float, ~w(extreme_gradient extreme_gradient sum_gradient ring)a},
    decompositions: {:float, ~w(factor factor factor ring)a},
    weights: {:float, ~w(weigh weigh weigh weigh_windows ring)a}
  ]

  @host_themes [:long, :matrices | Keyword.keys(@host_chains)] ++ [:serving, :training]

  # Each theme of the host has one seed in so many. It is a prime, so some are checked thoroughly.
  @host_cycle 53

  @movers [
    Ciphers,
    Control,
    Convolutions,
    Corners,
    Elementwise,
    Indexing,
    Linear,
    Pools,
    Reducing,
    Shaping,
    Updates
  ]

  @owners for module <- @movers,
              {name, 1} <- module.__info__(:functions),
              into: %{},
              do: {name, module}

  def themes, do: [:layers | Keyword.keys(@themes)] ++ @host_themes

  @doc "A small program for any platform. With `themes`, it is of one of them."
  def program(layer, seed, themes \\ []) do
    :rand.seed(:exsss, seed)

    theme =
      cond do
        themes != [] -> random(themes)
        rem(seed, 10) == 7 -> :layers
        true -> Data.chance?(0.5) && random(Keyword.keys(@themes))
      end

    least = if theme in @host_themes, do: 1, else: 2

    Enum.find_value(1..100, fn _attempt ->
      program = draw(layer, theme)
      program && length(Program.operations(program)) in least..@most_operations && program
    end) || raise "#{inspect(layer)} refuses every program of the seed #{seed}"
  end

  @doc "A program with options for the host's compiler. Some seeds have one of the host's own themes."
  def for_host(layer, seed, themes \\ []) do
    own = List.wrap(Enum.at(@host_themes, rem(seed, @host_cycle)))
    themes = if themes == [], do: own, else: themes
    program = program(layer, seed, themes)
    program = %{program | options: options(themes)}
    quantize? = program.options[:weights] == :int8 and Data.chance?(0.5)
    if quantize?, do: Quantizing.choose(program), else: program
  end

  defp options([:weights]), do: [thresholds: :lowered, weights: random([:bf16, :int8, :int4])]
  defp options([:serving]), do: [thresholds: :lowered] ++ random([[], [], [weights: :int8]])

  defp options([:training]), do: random([[], [thresholds: :lowered], [thresholds: :lowered]])

  defp options(_themes) do
    random([[], [thresholds: :lowered]]) ++
      random([[], [], [], [weights: :bf16], [weights: :int8], [weights: :int4]])
  end

  defp draw(layer, false), do: tangle(layer)

  defp draw(layer, :layers), do: on_arguments(layer, &Layers.any/0)
  defp draw(layer, :serving), do: on_arguments(layer, &Serving.any/0)
  defp draw(layer, :training), do: on_arguments(layer, &Training.any/0)
  defp draw(layer, :long), do: on_arguments(layer, fn -> [Big.long()] end)
  defp draw(layer, :matrices), do: on_arguments(layer, fn -> [Big.matrices()] end)
  defp draw(layer, theme), do: chain(layer, @themes[theme] || @host_chains[theme])

  # Only arguments count as weights.
  defp on_arguments(layer, fun) do
    Scope.program(layer, Keyword.replace!(settings([:signs]), :constants, 0.1), fun)
  catch
    :refused -> nil
  end

  defp chain(layer, {types, moves}) do
    Scope.program(layer, settings(moves), fn ->
      result = Scope.grow_by(start(types), random([1, 2, 2, 3, 3, 4]))

      # What consumes a value decides whether it is folded, fused or updated in place.
      consumers = [&Elementwise.offset/1, &Shaping.new_axis/1, &Shaping.reshape/1]
      result = if Data.chance?(0.5), do: Scope.grow(result, consumers), else: result
      Enum.uniq([result | if(Data.chance?(0.15), do: [Scope.earlier()], else: [])])
    end)
  end

  defp tangle(layer) do
    moves = for {_name, {_types, moves}} <- @themes, move <- moves, do: move
    length = random([random(2..6), random(2..6), random(4..12), random(8..30)])

    Scope.program(layer, settings(moves), fn ->
      1..100
      |> Enum.reduce_while([start(:any)], fn _round, [last | others] = ends ->
        cond do
          Scope.operations() >= length -> {:halt, ends}
          Data.chance?(0.8) -> {:cont, [Scope.grow(last) | others]}
          true -> {:cont, [Scope.grow(Scope.earlier()) | ends]}
        end
      end)
      |> Enum.uniq()
    end)
  end

  defp settings(moves) do
    [
      palette: Data.palette(),
      constants: Data.weighted([{4, 0.1}, {4, 0.4}, {3, 0.99}]),
      moves: Enum.map(moves, &Function.capture(Map.fetch!(@owners, &1), &1, 1))
    ]
  end

  defp start(:large), do: Scope.fresh(%{type: Data.type(:real), shape: Data.large_shape()})

  defp start(types) do
    spec = %{type: Data.type(types), shape: Data.shape()}

    if Data.chance?(0.85),
      do: Scope.fresh(spec),
      else: Scope.grow(Scope.fresh(spec), [&Scope.like/1])
  end
end

defmodule EXLA.Fuzz.Draw.Data do
  @moduledoc """
  Draws types, shapes and elements. A program takes all its elements from one palette, so that
  they are related: multiples of a number and that number, say, which divide exactly.
  """

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Number

  alias EXLA.Fuzz.Tensor

  @integers for kind <- [:s, :u], bits <- [2, 4, 8, 16, 32, 64], do: {kind, bits}
  @narrow [f: 16, bf: 16, f: 16, bf: 16, f: 8, f8_e4m3fn: 8]

  def chance?(probability), do: :rand.uniform() < probability

  @doc "One of the values, each as often as its weight says."
  def weighted(pairs), do: random(for {weight, value} <- pairs, _ <- 1..weight, do: value)

  def type(:float), do: weighted([{6, {:f, 32}}, {2, {:f, 64}}, {2, random(@narrow)}])
  def type(:integer), do: weighted([{1, {:s, 32}}, {2, random(@integers)}])

  def type(:narrow),
    do:
      random(@narrow ++ [s: 8, u: 8] ++ Enum.concat(List.duplicate([s: 2, s: 4, u: 2, u: 4], 3)))

  def type(:real), do: type(random([:float, :integer]))
  def type(:any), do: weighted([{12, type(:real)}, {1, random(c: 64, c: 64, c: 128)}])

  @doc "Mostly small. The large ones reach the host's kernels, and XLA's vector loops and trees."
  def shape do
    small = for _ <- 1..weighted([{1, 0}, {6, 1}, {8, 2}, {4, 3}, {1, 4}])//1, do: size()
    long = random([{17}, {40}, {70}, {2, 33}, {33, 2}, {9, 8}])
    weighted([{90, List.to_tuple(small)}, {9, long}, {1, large_shape()}])
  end

  def large_shape, do: random([{1100}, {33, 34}, {32, 64}, {2, 17, 40}, {66, 65}, {3, 32, 32}])

  def size, do: random([1, 2, 2, 3, 3, 4, 5])

  @doc "The low and high padding of each of `count` axes. It may crop, or only shift."
  def edges(count) do
    kinds =
      random([[:none], [:none, :more], [:none, :more, :any], [:none, :shift], [:none, :less]])

    for _ <- 1..count//1 do
      case random(kinds) do
        :none -> {0, 0}
        :more -> {random(0..2), random(0..2)}
        :any -> {random(-2..2), random(-1..1)}
        :less -> random([{-1, 0}, {0, -1}, {-1, -1}])
        :shift -> random([{-1, 1}, {1, -1}, {-2, 2}])
      end
    end
  end

  def palette do
    weighted([
      {4, :small},
      {3, {:multiples, random([7, random(3..127), random(40..127)])}},
      {3, :special},
      {2, {:scales, random([1, 1, -1]) * random([1, 1, 0.5, 0.51, 0.25])}},
      {1, :rough}
    ])
  end

  def tensor(spec, palette),
    do: tensor_of(spec, fn -> element(spec.type, palette) end)

  def tensor_of(spec, draw),
    do: Tensor.new(for(_ <- 1..Tensor.count(spec)//1, do: normal(draw.(), spec.type)), spec)

  @doc "A number that a simplifier has a rule for, or one that goes with the palette."
  def notable(type, palette) do
    cond do
      match?({:multiples, _}, palette) and chance?(0.6) -> elem(palette, 1)
      chance?(if palette == :small, do: 0.2, else: 0.4) -> element(type, palette)
      is_integral(type) -> random([0, 0, 1, 1, -1, 2, 2, 3, 4, 8, -2, -4])
      true -> random([0.0, 0.0, -0.0, 1.0, 1.0, -1.0, 2.0, 2.0, 0.5, -0.5, 3.0, -2.0, 4.0])
    end
  end

  defp element({:c, bits}, palette),
    do: {element({:f, div(bits, 2)}, palette), element({:f, div(bits, 2)}, palette)}

  defp element(_type, {:multiples, unit}), do: unit * random([random(-4..8), random(-8..30)])

  defp element(type, palette) when is_integral(type) do
    {low, high} = {least(type), greatest(type)}

    cond do
      palette == :rough ->
        random(low..high)

      palette != :small and chance?(0.35) ->
        random([low, low + 1, high, high - 1, div(high, 2) + 1])

      true ->
        random(max(low, -5)..min(high, 9))
    end
  end

  defp element(_type, :small), do: random(-8..12) / random([1, 2])
  defp element(_type, :rough), do: :rand.normal() * random([1, 1, 50])

  defp element(type, :special) do
    if chance?(0.4),
      do: random([:nan, :infinity, :neg_infinity, 0.0, -0.0, -0.0, 1.0, -1.0]),
      else: element(type, :small)
  end

  # Near the given power of the greatest number, or of its inverse.
  defp element(type, {:scales, power}) do
    exponent = trunc((:math.log2(greatest(type)) - 2.5) * power)

    weighted([
      {5, random([-3, -2, -1, 1, 1, 2, 3, 4, 5]) * 2.0 ** exponent},
      {1, random([-1, 1, 3]) * 2.0 ** -exponent},
      {1, random([-800.0, -100.0, 100.0, 800.0])},
      {3, element(type, :small)}
    ])
  end

  # XLA's arithmetic flushes subnormal numbers, and the rest of it does not.
  defp normal(x, type) do
    x = nearest(x, type)
    if EXLA.Fuzz.Radius.settled(0, x, type) == 0, do: x, else: nearest(0, type)
  end
end

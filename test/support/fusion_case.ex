defmodule EXLA.FusionCase do
  @moduledoc "Helpers for tests of the passes that fuse, and of their kernels."

  use ExUnit.CaseTemplate

  import EXLA.Case, only: [place: 2, target: 0, values: 1]
  import EXLA.PassCase, only: [text: 3]

  alias EXLA.{Executable, Typespec}
  alias EXLA.StableHLO, as: HLO

  # A processor that lacks a set runs the best that it has.
  @instructions ~w(portable dotprod avx2 avx2_vnni avx512 avx512_vnni avx512_bf16)

  using do
    quote do
      use EXLA.PassCase
      import EXLA.FusionCase, warn: false

      @moduletag :host

      setup do
        :rand.seed(:exsss, 1)
        :ok
      end
    end
  end

  @doc "An input of small integers, whose sums are exact in any order."
  def whole(shape, type \\ {:f, 32}), do: fill(shape, type, fn -> :rand.uniform(7) - 4 end)

  def noise(shape, type \\ {:f, 32}), do: fill(shape, type, &:rand.normal/0)

  def fill(shape, type, draw),
    do: {type, shape, for(_ <- 1..Tuple.product(shape)//1, do: draw.())}

  @doc "Replaces elements of an input, by their flat indices."
  def put({type, shape, values}, changes),
    do: {type, shape, Enum.with_index(values, &Map.get(changes, &2, &1))}

  def widen(x), do: HLO.convert(x, {:f, 32})

  @doc "Reduces the last axis, and keeps it."
  def per_row(x, initial, fun) do
    last = tuple_size(x.typespec.shape) - 1
    reduced = HLO.reduce(x, HLO.constant(initial, {:f, 32}), [last], fun)
    HLO.reshape(reduced, put_elem(x.typespec.shape, last, 1))
  end

  def row_sum(x), do: per_row(x, 0, &HLO.add/2)
  def row_maximum(x), do: per_row(x, :neg_infinity, &HLO.maximum/2)

  def softmax(x) do
    powers = HLO.exponential(HLO.subtract(x, row_maximum(x)))
    HLO.divide(powers, row_sum(powers))
  end

  @doc "The names of the operations of a program for the host, with kernels under their own."
  def operations(inputs, fun, opts \\ []) do
    ~r/stablehlo\.(?!custom_call)(\w+)|"(exla_\w+)"/
    |> Regex.scan(text(inputs, fun, opts))
    |> Enum.map(&List.last/1)
  end

  @doc """
  Asserts that `kernel` is called, and gives what the plain lowering does. `:within` is the error
  that is allowed, as a share of the largest result.
  """
  def assert_fuses(kernel, inputs, fun, opts \\ []) do
    {within, opts} = Keyword.pop(opts, :within, 0)
    assert kernel in operations(inputs, fun, opts)
    [plain] = runs(text(inputs, fun, platform: nil), inputs, 1)

    for {instructions, found} <- every_way(inputs, fun, opts) do
      shapes = for {type, shape, _values} <- inputs, do: Typespec.tensor(type, shape)
      assert_near(found, plain, within, "#{instructions}, #{Enum.join(shapes, ", ")}")
    end
  end

  @doc "The results with each set of instructions, before and after the weights are packed."
  def every_way(inputs, fun, opts \\ []) do
    program = text(inputs, fun, opts)

    for instructions <- @instructions,
        chosen =
          String.replace(program, "formula =", ~s(instructions = "#{instructions}", formula =)),
        found <- runs(chosen, inputs, 3),
        do: {instructions, found}
  end

  defp runs(program, inputs, count) do
    executable = Executable.compile(target(), program)
    buffers = for {type, shape, values} <- inputs, do: place(values, Typespec.tensor(type, shape))

    for _ <- 1..count,
        do: executable |> Executable.run([buffers]) |> hd() |> Enum.flat_map(&values/1)
  end

  def assert_near(found, wanted, within, what) do
    allowed = within * Enum.max([0 | for(x <- wanted, is_number(x), do: abs(x))])
    near? = &(&1 == &2 or (is_number(&1) and is_number(&2) and abs(&1 - &2) <= allowed))

    wrong =
      for {{x, y}, index} <- Enum.with_index(Enum.zip(found, wanted)),
          not near?.(x, y),
          do: {index, x, y}

    assert length(found) == length(wanted)
    assert wrong == [], "#{what}: #{inspect(Enum.take(wrong, 3))}"
  end
end

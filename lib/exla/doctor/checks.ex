defmodule EXLA.Doctor.Checks do
  @moduledoc false
  # Small programs with known answers, each of which needs another of an accelerator's libraries.

  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, Ops, Typespec}
  alias EXLA.StableHLO, as: HLO

  @input Typespec.tensor({:f, 32}, {2, 2})
  @numbers [4, 2, 2, 10]

  @doc "The names of those that passed. It raises at the first that fails."
  @spec run!(Client.t()) :: [String.t()]
  def run!(client) do
    callbacks? = client.plugin.cpu? or client.platform == :cuda

    for {name, fun, expected} <- checks(), callbacks? or name != "a callback" do
      found = compute!(client, name, fun)

      unless length(found) == length(expected) and
               Enum.all?(Enum.zip_with(found, expected, &(abs(&1 - &2) < 0.01))),
             do:
               raise(
                 "#{name} gives #{inspect(found)}, where #{inspect(expected, charlists: :as_lists)} is right"
               )

      name
    end
  end

  defp checks do
    [
      {"a product", &HLO.dot(&1, &1), [20, 28, 28, 104]},
      {"a convolution", &HLO.convolution(HLO.reshape(&1, {1, 1, 4}), HLO.reshape(&1, {2, 1, 2})),
       [20, 12, 28, 28, 24, 104]},
      {"a sort", &Ops.lower(:sort, @input, [&1, [axis: 1, direction: :asc]]), [2, 4, 2, 10]},
      {"a solver", &HLO.triangular_solve(HLO.cholesky(&1), &1), [2, 1, 0, 3]},
      {"a transform", &HLO.real(HLO.fft(&1, :rfft, [2])), [6, 2, 12, -8]},
      {"a callback",
       &HLO.callback(:same, [HLO.transpose(HLO.reverse(&1, [1]), [1, 0])], [@input]),
       [2, 10, 4, 2]}
    ]
  end

  defp compute!(client, name, fun) do
    program = HLO.program([@input], &fun.(hd(&1)), target: client.target)

    input =
      BinaryBuffer.from_binary(for(n <- @numbers, into: <<>>, do: <<n::float-32-native>>), @input)

    [[output]] =
      Executable.run(Executable.compile(client, program, disk_cache: false), [[input]],
        callbacks: [same: & &1]
      )

    for <<x::float-32-native <- DeviceBuffer.read(output)>>, do: x
  rescue
    error in RuntimeError -> reraise "#{name} fails: #{error.message}", __STACKTRACE__
  end

  @doc "The median speed of a product of square matrices."
  @spec gigaflops(Client.t(), pos_integer(), Typespec.type()) :: float()
  def gigaflops(client, side, type) do
    square = Typespec.tensor(type, {side, side})

    compile =
      &Executable.compile(client, HLO.program(&1, &2, target: client.target), disk_cache: false)

    [[x]] =
      Executable.run(
        compile.([], fn [] ->
          HLO.convert(HLO.sine(HLO.iota(Typespec.to_type(square, {:f, 32}), 1)), type)
        end),
        [[]]
      )

    product = compile.([square], fn [x] -> Ops.lower(:dot, square, [x, [1], [], x, [0], []]) end)

    run = fn ->
      product
      |> Executable.run([[x]])
      |> hd()
      |> hd()
      |> DeviceBuffer.await()
      |> DeviceBuffer.deallocate()
    end

    microseconds = for _round <- 1..7, do: elem(:timer.tc(run), 0)
    2 * side ** 3 / max(Enum.at(Enum.sort(microseconds), 3), 1) / 1000
  end
end

defmodule EXLA.DirectCase do
  @moduledoc "Compares operations that are computed directly with the compiled ones."

  import Bitwise
  import ExUnit.Assertions

  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Direct, Executable, Ops, StableHLO, Typespec}
  alias EXLA.Test.Data

  @mantissas %{{:f, 16} => 10, {:bf, 16} => 7, {:f, 32} => 23, {:f, 64} => 52}

  # The worst bound of docs/accuracy.md, and that of the direct functions.
  @ulps 8

  def integers, do: for(kind <- [:s, :u], bits <- [8, 16, 32, 64], do: {kind, bits})
  def floats, do: Map.keys(@mantissas)

  @doc "The bits of each awkward value of a type, subnormal numbers among them."
  def edges({kind, bits}) when kind in [:s, :u] do
    top = 1 <<< (bits - 1)
    values = [0, 1, 2, 3, 7, 8, 31, 63, 64, 65, 100, -1, -2, -3, top - 1, top, top + 1]
    for n <- values ++ [0x0101_0080_8001_0001, 0x0100_8081], do: <<n::native-size(bits)>>
  end

  def edges({_kind, bits} = type) do
    normal = 1 <<< @mantissas[type]
    <<infinity::native-size(^bits)>> = Data.encode([:infinity], type)
    numbers = [0.001, 0.3, 0.5, 0.999, 1.0, 1.5, 2.0, 2.5, 3.0, 9.7, 200.5, 300.0, 60_000.0]
    huge = if type == {:f, 16}, do: [], else: [2.0 ** 31, 5.0e9, 2.0 ** 63, 1.9e19, 3.0e25]
    usual = for <<n::native-size(^bits) <- Data.encode(numbers ++ huge, type)>>, do: n

    for n <-
          [
            0,
            1,
            normal - 1,
            normal,
            normal + 1,
            infinity - 1,
            infinity,
            infinity + div(normal, 2)
          ] ++ usual,
        sign <- [0, 1 <<< (bits - 1)],
        do: <<n + sign::native-size(bits)>>
  end

  @doc "The same without subnormal numbers, at which the bounds of functions do not hold."
  def normal_edges({kind, _bits} = type) when kind in [:s, :u], do: edges(type)

  def normal_edges({_kind, bits} = type) do
    for <<n::native-size(^bits)>> = edge <- edges(type),
        (n &&& (1 <<< (bits - 1)) - 1) not in 1..((1 <<< @mantissas[type]) - 1),
        do: edge
  end

  def tensor(elements, type, shape \\ nil) do
    typespec = Typespec.tensor(type, shape || {length(elements)})
    BinaryBuffer.from_binary(IO.iodata_to_binary(elements), typespec)
  end

  @doc "The result of an operation, however much work it is."
  def direct(name, out, args) do
    with %{} = steps <- Direct.plan(name, out, args),
         do: Direct.take(steps, out, {Client.fetch!(:host), 0})
  end

  @doc "Asserts that each `{name, out, args}` is direct, and gives what it does in a program."
  def assert_as_compiled(operations) do
    problems =
      for {{name, out, args}, compiled} <- Enum.zip(operations, compiled(operations)),
          steps = Direct.plan(name, out, args) || flunk("#{name} to #{out} is not direct"),
          found = direct(name, out, args),
          misses = misses(found, compiled, if(steps.rounds?, do: @ulps, else: 0)),
          misses != [] do
        {name, to_string(out), length(misses),
         Enum.map(Enum.take(misses, 4), &show(&1, out, args))}
      end

    assert problems == []
  end

  defp compiled(operations) do
    inputs = operations |> Enum.flat_map(&operands(elem(&1, 2))) |> Enum.uniq()

    lower = fn values ->
      values = Map.new(Enum.zip(inputs, values))
      for {name, out, args} <- operations, do: Ops.lower(name, out, swap(args, values))
    end

    program = StableHLO.program(Enum.map(inputs, & &1.typespec), lower, platform: :host)
    hd(Executable.run(Executable.compile(Client.fetch!(:host), program), [inputs]))
  end

  defp operands(args), do: Enum.filter(List.flatten(args), &is_struct(&1, BinaryBuffer))

  defp swap(list, values) when is_list(list), do: Enum.map(list, &swap(&1, values))
  defp swap(argument, values), do: Map.get(values, argument, argument)

  defp misses(%{typespec: %{type: {_kind, bits} = type}} = found, compiled, ulps) do
    [found, compiled] = for x <- [found, compiled], do: elements(DeviceBuffer.read(x), bits)
    assert length(found) == length(compiled)

    for {{x, y}, index} <- Enum.with_index(Enum.zip(found, compiled)),
        not same?(x, y, type, if(bits == 16, do: min(ulps, 1), else: ulps)),
        do: {index, x, y}
  end

  defp same?(x, x, _type, _ulps), do: true

  defp same?(x, y, type, ulps) when is_map_key(@mantissas, type) do
    case Data.decode(x <> y, type) do
      [a, b] when is_atom(a) or is_atom(b) -> a == b
      _finite -> abs(apply(&-/2, Data.decode(x <> y, {:u, elem(type, 1)}))) <= ulps
    end
  end

  defp same?(_x, _y, _type, _ulps), do: false

  defp elements(data, bits), do: for(<<element::bitstring-size(^bits) <- data>>, do: element)

  defp show({index, found, compiled}, out, args) do
    at = for x <- operands(args), do: Enum.at(Data.decode(x.data, x.typespec.type), index)
    [found, compiled] = Data.decode(found <> compiled, out.type)
    "at #{inspect(at, charlists: :as_lists)}: #{inspect(found)}, compiled #{inspect(compiled)}"
  end
end

# Computes for sweep.py. Each line of the input is a request, and is answered when it is done:
#
#     {function, type, mode, operands, output, disabled_passes}
#
# An operand is the path of a file of elements, or a number that the program holds as a constant.

defmodule Bench.Accuracy do
  @moduledoc "Applies a function of Nx in each of the ways for which XLA writes different code."

  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, Ops, Typespec}
  alias EXLA.StableHLO, as: HLO

  @spec answer(tuple()) :: :ok
  def answer({name, {_kind, bits} = type, mode, operands, output, disabled}) do
    inputs =
      for path when is_binary(path) <- operands, data = File.read!(path) do
        BinaryBuffer.from_binary(data, Typespec.tensor(type, {div(bit_size(data), bits)}))
      end

    function = fn [%{typespec: typespec} | _] = values ->
      {operands, []} =
        Enum.map_reduce(operands, values, fn
          path, [value | rest] when is_binary(path) -> {value, rest}
          number, rest -> {HLO.constant(number, type), rest}
        end)

      Ops.lower(name, Typespec.to_type(typespec, result(name, type)), operands)
    end

    File.write!(output, evaluate(mode, function, inputs, &compile(&1, &2, disabled)))
  end

  defp result(:abs, {:c, bits}), do: {:f, div(bits, 2)}
  defp result(_name, type), do: type

  defp evaluate(:vector, function, inputs, compile),
    do: inputs |> Enum.map(& &1.typespec) |> compile.(function) |> run(inputs)

  defp evaluate(:scalar, function, [first | _] = inputs, compile) do
    scalar = %{first.typespec | shape: {}}
    size = Typespec.bytes(scalar)
    executable = compile.(Enum.map(inputs, fn _ -> scalar end), function)

    for at <- 0..(byte_size(first.data) - 1)//size do
      elements = Enum.map(inputs, &binary_part(&1.data, at, size))
      run(executable, Enum.map(elements, &BinaryBuffer.from_binary(&1, scalar)))
    end
  end

  defp evaluate(:loop, function, inputs, compile),
    do: evaluate(:vector, &one_by_one(function, &1), inputs, compile)

  defp evaluate(:constant, function, inputs, compile) do
    folded = fn [] -> function.(Enum.map(inputs, &HLO.from_binary(&1.data, &1.typespec))) end
    run(compile.([], folded), [])
  end

  defp one_by_one(function, [%{typespec: %{shape: {count}}} | _] = values) do
    at = fn index -> function.(Enum.map(values, &HLO.dynamic_slice(&1, [index], [1]))) end
    zero = HLO.constant(0, {:s, 32})

    [zero, HLO.constant(0, at.(zero).typespec.type, {count})]
    |> HLO.while(&HLO.compare(hd(&1), :lt, count), fn [index, results] ->
      [HLO.add(index, 1), HLO.dynamic_update_slice(results, at.(index), [index])]
    end)
    |> tl()
  end

  defp compile(typespecs, function, disabled) do
    client = Client.fetch!(Client.default_name())
    opts = [platform: client.platform, disabled_passes: disabled]
    Executable.compile(client, HLO.program(typespecs, function, opts))
  end

  defp run(executable, inputs) do
    [[output]] = Executable.run(executable, [inputs])
    DeviceBuffer.read(output)
  end
end

Application.put_env(:exla, :disk_cache, false)

for line <- IO.stream() do
  {request, []} = Code.eval_string(line)
  Bench.Accuracy.answer(request)
  IO.puts("done")
end

defmodule EXLA.Lists do
  @moduledoc """
  Tries out operations of `EXLA.StableHLO` on plain numbers, as its examples do.
  """

  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, StableHLO, Typespec}

  @type nested :: number() | boolean() | :infinity | :neg_infinity | :nan | [nested()]

  @doc """
  Compiles `fun`, which takes a value for each input, and runs it.

  An input is a number or nested lists of them. It is `{:f, 32}` if it holds a float, and otherwise
  `{:s, 32}`. The result comes back in that form, and a list of results as a list.

      iex> EXLA.Lists.run([[[1, 2], [3, 4]], 10], &EXLA.StableHLO.multiply/2)
      [[10, 20], [30, 40]]

  ## Options

    * `:digits` - rounds floats to so many decimal places
    * `:client` - the name of the client; `:host` by default
    * `:replicas` - runs so many replicas on the same inputs, and returns a list of their results
  """
  @spec run([nested()], function(), keyword()) :: nested()
  def run(inputs, fun, opts \\ []) when is_function(fun, length(inputs)) do
    opts = Keyword.validate!(opts, [:digits, :replicas, client: :host])
    client = Client.fetch!(opts[:client])
    replicas = opts[:replicas] || 1
    buffers = Enum.map(inputs, &buffer!/1)
    tag = make_ref()

    build = fn values ->
      results = apply(fun, values)
      Process.put(tag, is_list(results))
      Enum.map(List.wrap(results), &widest/1)
    end

    program = StableHLO.program(Enum.map(buffers, & &1.typespec), build, target: client.target)
    several? = Process.delete(tag)

    results =
      client
      |> Executable.compile(program, num_replicas: replicas)
      |> Executable.run(List.duplicate(buffers, replicas))
      |> Enum.map(fn outputs -> Enum.map(outputs, &read(&1, opts[:digits])) end)
      |> Enum.map(&if(several?, do: &1, else: hd(&1)))

    if opts[:replicas], do: results, else: hd(results)
  end

  defp buffer!(input) do
    numbers = List.flatten([input])
    dims = dims(input)

    unless Enum.all?(numbers, &(is_float(&1) or &1 in -0x8000_0000..0x7FFF_FFFF)) and
             length(numbers) == Enum.product(dims) and nest(numbers, dims) == input do
      raise ArgumentError,
            "expected a number, or lists of them with equal lengths, got: #{inspect(input)}"
    end

    {type, data} =
      if Enum.any?(numbers, &is_float/1),
        do: {{:f, 32}, for(x <- numbers, into: <<>>, do: <<x::float-32-native>>)},
        else: {{:s, 32}, for(n <- numbers, into: <<>>, do: <<n::32-native>>)}

    BinaryBuffer.from_binary(data, Typespec.tensor(type, List.to_tuple(dims)))
  end

  defp dims([first | _] = list), do: [length(list) | dims(first)]
  defp dims([]), do: [0]
  defp dims(_number), do: []

  defp widest(value) do
    case StableHLO.Value.type(value) do
      {:pred, 8} ->
        value

      {:c, _bits} ->
        raise ArgumentError, "a complex result has no list: take its real/1 and imag/1"

      {kind, _bits} ->
        StableHLO.convert(value, {if(kind in [:s, :u], do: kind, else: :f), 64})
    end
  end

  defp read(%{typespec: %{type: {kind, bits}, shape: shape}} = buffer, digits) do
    elements =
      for <<bytes::bitstring-size(bits) <- DeviceBuffer.read(buffer)>>, do: element(kind, bytes)

    rounded =
      for x <- elements, do: if(is_float(x) and digits, do: Float.round(x, digits), else: x)

    nest(rounded, Tuple.to_list(shape))
  end

  defp element(:pred, <<byte>>), do: byte != 0
  defp element(:s, <<n::signed-64-native>>), do: n
  defp element(:u, <<n::64-native>>), do: n
  defp element(:f, <<x::float-native>>), do: x
  defp element(:f, <<0x7FF0_0000_0000_0000::64-native>>), do: :infinity
  defp element(:f, <<0xFFF0_0000_0000_0000::64-native>>), do: :neg_infinity
  defp element(:f, _not_a_number), do: :nan

  defp nest([element], []), do: element
  defp nest([], [size | dims]), do: for(_row <- 1..size//1, do: nest([], dims))

  defp nest(elements, [_size | dims]),
    do: elements |> Enum.chunk_every(Enum.product(dims)) |> Enum.map(&nest(&1, dims))
end

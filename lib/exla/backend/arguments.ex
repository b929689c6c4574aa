defmodule EXLA.Backend.Arguments do
  @moduledoc false
  # The arguments of an eager operation: where its buffers go, and what of them a program is for.

  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, Placement, Typespec}
  alias EXLA.StableHLO, as: HLO

  @typedoc "Those of a callback of `Nx.Backend`, with a buffer for each tensor."
  @type t :: [term()]

  @typedoc "The same with only the type and shape of each buffer."
  @type pattern :: [term()]

  @type where :: :with_operands | :gather | Placement.t()

  # `EXLA.Passes.Simplify.Powers` turns these into products, which pays for a program from this size on.
  @exponents [-1, 1, 2, 3, 4]
  @least_base 1024

  @doc "Chooses the place of an operation, and moves its buffers there."
  @spec place(t(), where()) :: {t(), Placement.t()}
  def place([parts | rest], :gather) do
    {parts, place} = Placement.gather(parts)
    {[parts | rest], place}
  end

  def place(
        [
          %DeviceBuffer{client_name: name, device_id: id},
          %DeviceBuffer{client_name: name, device_id: id}
        ] = args,
        :with_operands
      ),
      do: {args, {Client.fetch!(name), id}}

  def place(args, :with_operands), do: place(args, Placement.choose(buffers(args)))
  def place(args, place), do: {move(args, place), place}

  defp buffers([%{typespec: _} = buffer | rest]), do: [buffer | buffers(rest)]
  defp buffers([list | rest]) when is_list(list), do: buffers(list) ++ buffers(rest)
  defp buffers([_static | rest]), do: buffers(rest)
  defp buffers([]), do: []

  defp move(%DeviceBuffer{} = buffer, place), do: Placement.input!(buffer, place)
  defp move([first | rest], place), do: [move(first, place) | move(rest, place)]
  defp move(other, _place), do: other

  @doc """
  Makes offsets into buffers, so that another offset needs no other
  program, and a small exponent into a constant, so that XLA can see it.
  """
  @spec for_program(atom(), Typespec.t(), t(), Client.t()) :: t()
  def for_program(:slice, _out, [x, starts, lengths, strides], _client),
    do: [x, offsets(starts, lengths, x), lengths, strides]

  def for_program(:put_slice, _out, [x, starts, update], _client),
    do: [x, offsets(starts, Tuple.to_list(update.typespec.shape), x), update]

  def for_program(:pow, out, [base, %{typespec: %{shape: {}}} = exponent] = args, client) do
    value = Tuple.product(out.shape) >= @least_base && number(exponent, client)

    case Enum.find(@exponents, &(&1 == value)) do
      nil -> args
      small -> [base, {:constant, small, EXLA.Ops.Types.working(out.type)}]
    end
  end

  def for_program(_name, _out, args, _client), do: args

  defp offsets(starts, lengths, %{typespec: %{shape: shape}}) do
    Enum.zip_with([starts, lengths, Tuple.to_list(shape)], fn
      [_start, whole, whole] -> 0
      [start, _length, size] when is_integer(start) -> offset(start |> max(0) |> min(size))
      [start, _length, _size] -> start
    end)
  end

  defp offset(start),
    do: %BinaryBuffer{data: <<start::64-native>>, typespec: %Typespec{type: {:s, 64}, shape: {}}}

  defp number(%BinaryBuffer{data: data, typespec: %{type: type}}, _client),
    do: data |> Nx.from_binary(type, backend: Nx.BinaryBackend) |> Nx.to_flat_list() |> hd()

  defp number(%DeviceBuffer{} = buffer, %{target: %{host_memory?: true}} = client),
    do: number(%BinaryBuffer{data: DeviceBuffer.read(buffer), typespec: buffer.typespec}, client)

  # A read would wait for the device.
  defp number(%DeviceBuffer{}, _client), do: nil

  @spec split(t()) :: {pattern(), [Executable.input()]}
  def split(args), do: {outline(args), buffers(args)}

  # A tuple, which is quicker than a struct to hash and compare.
  defp outline(%{typespec: %{type: type, shape: shape}}), do: {Typespec, type, shape}
  defp outline([first | rest]), do: [outline(first) | outline(rest)]
  defp outline(static), do: static

  @doc "The arguments for `EXLA.Ops`, given the value of each buffer in a program."
  @spec join(pattern(), [HLO.Value.t()]) :: [term()]
  def join(pattern, values), do: elem(fill(pattern, values), 0)

  defp fill({Typespec, _type, _shape}, [value | values]), do: {value, values}
  defp fill({:constant, number, type}, values), do: {HLO.constant(number, type), values}
  defp fill(list, values) when is_list(list), do: Enum.map_reduce(list, values, &fill/2)
  defp fill(static, values), do: {static, values}
end

defmodule EXLA.Backend do
  @moduledoc """
  An `Nx.Backend` that keeps tensors on a device. On the host it computes
  [small operations directly](eager.md). It compiles any other the first time that it meets
  those types and shapes.

      iex> x = Nx.tensor([1, 2, 3], backend: EXLA.Backend)
      iex> x |> Nx.multiply(x) |> Nx.sum() |> Nx.to_number()
      14

  The options are `:client` and `:device_id`. An operation runs where its tensors are: one on an
  accelerator, or on a device that is not the default, wins over one on the default host device.
  Tensors of `Nx.BinaryBackend` mix in freely. `Nx.concatenate/2` and `Nx.stack/2` gather from any
  device, also without `:automatic_transfers`: see [Devices and plugins](devices.md).

  Operations follow the `:disabled_passes` of the [configuration](configuration.md).
  """

  @behaviour Nx.Backend
  @before_compile EXLA.UnknownCallbacks

  alias EXLA.{Compat, DeviceBuffer, Placement, Pointer, Quantized, Remote, Settings, Tensors}
  alias EXLA.Backend.{Arguments, Eager, SmallBlocks}
  alias Nx.Tensor, as: T

  @enforce_keys [:buffer]
  defstruct [:buffer]

  @type t :: %__MODULE__{buffer: DeviceBuffer.t() | Quantized.t()}

  @impl true
  def init(opts), do: Keyword.validate!(opts, [:client, :device_id])

  ## Creation

  @impl true
  def from_binary(out, data, opts) do
    {client, device_id} = Placement.from_options!(opts)

    with_buffer(
      out,
      DeviceBuffer.place_on_device(data, Tensors.typespec(out), client, device_id)
    )
  end

  @impl true
  def constant(out, number, opts) do
    scalar = Nx.BinaryBackend.constant(%T{type: out.type, shape: {}, names: []}, number, [])

    case Tensors.typespec(out).shape do
      {} -> from_binary(out, Nx.to_binary(scalar), opts)
      shape -> run(:broadcast, out, [scalar, shape, []], Placement.from_options!(opts))
    end
  end

  @impl true
  def eye(out, opts), do: run(:eye, out, [], Placement.from_options!(opts))

  @impl true
  def iota(out, axis, opts), do: run(:iota, out, [axis], Placement.from_options!(opts))

  ## Transfers

  @impl true
  def to_binary(%T{type: {_kind, bits}, data: %{buffer: %kind{} = buffer}}, limit),
    do: kind.read(buffer, limit * max(div(bits, 8), 1))

  @impl true
  def backend_deallocate(%T{data: %{buffer: buffer}}), do: DeviceBuffer.deallocate(stored(buffer))

  @impl true
  def backend_copy(tensor, Nx.Tensor, opts), do: backend_copy(tensor, Nx.BinaryBackend, opts)

  def backend_copy(%T{data: %{buffer: %Quantized{} = quantized}} = tensor, __MODULE__, opts) do
    %{panels: %{typespec: %{type: type, shape: shape}} = panels} = quantized
    copy = backend_copy(with_buffer(Nx.template(shape, type), panels), __MODULE__, opts)
    with_buffer(tensor, %{quantized | panels: copy.data.buffer})
  end

  def backend_copy(%T{data: %{buffer: %Quantized{} = quantized}} = tensor, backend, opts) do
    here? = node(quantized.panels.ref) == node()
    local = if here?, do: quantized, else: backend_copy(tensor, __MODULE__, []).data.buffer
    backend.from_binary(tensor, Quantized.read(local), opts)
  end

  def backend_copy(%T{data: %{buffer: buffer}} = tensor, backend, opts)
      when node(buffer.ref) != node(),
      do: backend.from_binary(tensor, Remote.call(buffer, DeviceBuffer, :read, "buffer"), opts)

  def backend_copy(%T{data: %{buffer: buffer}} = tensor, __MODULE__, opts) do
    {client, device_id} = Placement.from_options!(opts)
    with_buffer(tensor, DeviceBuffer.copy_to_device(buffer, client, device_id))
  end

  def backend_copy(%T{data: %{buffer: buffer}} = tensor, backend, opts),
    do: backend.from_binary(tensor, DeviceBuffer.read(buffer), opts)

  @impl true
  def backend_transfer(%T{data: %{buffer: buffer}} = tensor, backend, opts) do
    buffer = stored(buffer)

    if backend == __MODULE__ and Placement.at?(buffer, Placement.from_options!(opts)),
      do: tensor,
      else: tap(backend_copy(tensor, backend, opts), fn _copy -> free(buffer) end)
  end

  defp stored(%Quantized{panels: panels}), do: panels
  defp stored(buffer), do: buffer

  defp free(buffer) when node(buffer.ref) == node(), do: DeviceBuffer.deallocate(buffer)
  defp free(buffer), do: Remote.call(buffer, DeviceBuffer, :deallocate, "buffer")

  @impl true
  def to_batched(out, tensor, opts) do
    leftover = Keyword.validate!(opts, leftover: :repeat)[:leftover]

    if leftover not in [:repeat, :discard],
      do: Settings.refuse(:leftover, ":repeat or :discard", leftover)

    size = elem(out.shape, 0)
    total = elem(tensor.shape, 0)
    count = if leftover == :repeat, do: div(total + size - 1, size), else: div(total, size)
    rows = &Nx.slice_along_axis(tensor, &1, &2, axis: 0)

    Stream.map(0..(count - 1), fn index ->
      case total - index * size do
        left when left >= size -> rows.(index * size, size)
        left -> Nx.concatenate([rows.(index * size, left), rows.(0, size - left)])
      end
    end)
  end

  @impl true
  def to_pointer(%T{data: %{buffer: %Quantized{}}}, _opts) do
    raise ArgumentError,
          "a quantized tensor has no pointer, since its elements are not in memory. " <>
            "Make a plain one first, as with Nx.multiply(tensor, 1)"
  end

  def to_pointer(%T{data: %{buffer: buffer}}, opts),
    do: struct!(Nx.Pointer, Map.from_struct(Pointer.from_buffer(buffer, opts)))

  @impl true
  def from_pointer(%Nx.Pointer{} = pointer, type, shape, backend_opts, opts) do
    {client, device_id} = Placement.from_options!(init(backend_opts))
    out = Nx.template(shape, type, Keyword.validate!(opts, [:names]))
    pointer = struct(Pointer, Map.from_struct(pointer))
    with_buffer(out, Pointer.to_buffer(pointer, Tensors.typespec(out), client, device_id))
  end

  def from_pointer(other, _type, _shape, _backend_opts, _opts),
    do: raise(ArgumentError, "expected an Nx.Pointer, got: #{Kernel.inspect(other)}")

  @impl true
  defdelegate inspect(tensor, opts), to: EXLA.Backend.Inspection, as: :to_doc

  ## Operations

  @impl true
  def concatenate(out, tensors, axis), do: run(:concatenate, out, [tensors, axis], :gather)

  @impl true
  def stack(out, tensors, axis), do: run(:stack, out, [tensors, axis], :gather)

  @impl true
  def reduce(out, tensor, initial, opts, fun) do
    out = Tensors.template(out)
    reduce = fn [x, acc] -> Nx.Defn.Expr.reduce(out, x, acc, opts, fun) end
    trace(:reduce, reduce, [tensor, initial])
  end

  @impl true
  def window_reduce(out, tensor, initial, window, opts, fun) do
    out = Tensors.template(out)
    reduce = fn [x, acc] -> Nx.Defn.Expr.window_reduce(out, x, acc, window, opts, fun) end
    trace(:window_reduce, reduce, [tensor, initial])
  end

  @impl true
  def block(block, out, args, fun) do
    {tensors, opts} = Enum.split_while(args, &(not is_list(&1)))
    operands = operands(tensors)

    case SmallBlocks.run(block, out, args, operands) do
      nil ->
        trace(block, &Nx.Defn.Expr.block(block, nil, &1 ++ opts, fun), tensors, operands)

      # Its constants must mix with the operands, whatever the default backend is.
      :default ->
        Nx.with_default_backend(Nx.BinaryBackend, fn -> apply(fun, [block | args]) end)

      buffers ->
        Tensors.fill(out, buffers, &with_buffer(Compat.not_donatable(&1), &2))
    end
  end

  for {name, arity} <- Nx.Backend.behaviour_info(:callbacks),
      name in EXLA.Ops.names(),
      not Module.defines?(__MODULE__, {name, arity}) do
    [out | args] = Macro.generate_arguments(arity, __MODULE__)

    @impl true
    def unquote(name)(unquote(out), unquote_splicing(args)),
      do: run(unquote(name), unquote(out), unquote(args))
  end

  defp run(name, out, args, where \\ :with_operands) do
    {args, place} = Arguments.place(operands(args), where)
    buffer = Eager.run({__MODULE__, name}, Tensors.typespec(out), args, place)
    with_buffer(Compat.not_donatable(out), buffer)
  end

  defp operands(%T{} = tensor), do: Tensors.operand(tensor)
  defp operands([first | rest]), do: [operands(first) | operands(rest)]
  defp operands(static), do: static

  defp trace(name, fun, tensors), do: trace(name, fun, tensors, operands(tensors))

  defp trace(name, fun, tensors, operands),
    do: to_tensors(Eager.trace(name, fun, Enum.map(tensors, &Tensors.template/1), operands))

  ## Taken for the compiler

  for {name, arity} <- Nx.Defn.Compiler.behaviour_info(:callbacks) do
    @doc false
    @spec unquote(name)(unquote_splicing(List.duplicate(quote(do: term()), arity))) :: no_return()
    def unquote(name)(unquote_splicing(List.duplicate(quote(do: _), arity))),
      do: raise(ArgumentError, "EXLA.Backend is a backend. As a compiler, give EXLA")
  end

  ## Between tensors and buffers

  @doc false
  @spec to_tensors(EXLA.Defn.Runner.result()) :: Nx.Container.t()
  def to_tensors({templates, buffers}), do: Tensors.fill(templates, buffers, &with_buffer/2)

  defp with_buffer(template, buffer), do: %{template | data: %__MODULE__{buffer: buffer}}
end

defmodule EXLA.Tensors do
  @moduledoc false
  # Between tensors of any backend, and typespecs and buffers.

  alias EXLA.{BinaryBuffer, Compat, DeviceBuffer, Executable, Quantized, Typespec}
  alias Nx.Tensor, as: T

  @doc "The typespec of a tensor's data, in which vectorised axes come first."
  @spec typespec(T.t()) :: Typespec.t()
  def typespec(%T{type: type, shape: shape, vectorized_axes: []}),
    do: %Typespec{type: type, shape: shape}

  def typespec(%T{type: type, shape: shape, vectorized_axes: axes}),
    do: %Typespec{type: type, shape: List.to_tuple(Keyword.values(axes) ++ Tuple.to_list(shape))}

  @doc "A template that keeps nothing of the tensor alive."
  @spec template(T.t()) :: T.t()
  def template(%T{} = tensor), do: Compat.not_donatable(%{tensor | data: %Nx.TemplateBackend{}})

  @doc "Gives each template of a container its buffer, in order, with `put`."
  @spec fill(Nx.Container.t(), [buffer], (T.t(), buffer -> T.t())) :: Nx.Container.t()
        when buffer: struct()
  def fill(%T{} = template, [buffer], put), do: put.(template, buffer)

  def fill(templates, buffers, put) do
    next = fn template, [buffer | rest] -> {put.(template, buffer), rest} end
    {container, []} = Nx.Defn.Composite.traverse(templates, buffers, next)
    container
  end

  @spec with_binary(T.t(), BinaryBuffer.t()) :: T.t()
  def with_binary(template, %BinaryBuffer{data: data}),
    do: %{template | data: %Nx.BinaryBackend{state: data}}

  @doc "The buffer of a tensor that has one on this node, or else its data. A buffer is its own, and a quantized tensor gets a new one."
  @spec operand(T.t() | Executable.input()) :: Executable.input()
  def operand(%T{data: %{buffer: %DeviceBuffer{ref: ref} = buffer}}) when node(ref) == node(),
    do: buffer

  def operand(%T{data: %{buffer: %Quantized{panels: panels} = quantized}})
      when node(panels.ref) == node(),
      do: Quantized.widen(quantized)

  def operand(%T{} = tensor), do: binary_buffer(tensor)
  def operand(%{typespec: %Typespec{}} = buffer), do: buffer

  @doc "The data of a tensor of any backend or node."
  @spec binary_buffer(T.t()) :: BinaryBuffer.t()
  def binary_buffer(%T{data: %Nx.Defn.Expr{}} = tensor) do
    raise ArgumentError,
          "cannot pass a tensor expression as argument to defn, got: #{inspect(tensor)}"
  end

  def binary_buffer(%T{data: %backend{}} = tensor)
      when backend in [Nx.BinaryBackend, Nx.TemplateBackend],
      do: %BinaryBuffer{data: Nx.to_binary(tensor), typespec: typespec(tensor)}

  # Unlike `Nx.to_binary/1`, a copy reaches another node.
  def binary_buffer(%T{} = tensor), do: binary_buffer(Nx.backend_copy(tensor, Nx.BinaryBackend))
end

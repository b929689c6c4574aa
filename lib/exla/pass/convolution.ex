defmodule EXLA.Pass.Convolution do
  @moduledoc false
  # One view of a convolution in any layout, for the passes that compute it another way.
  #
  # A tensor is in the *plain layout* if its axes are `[batch, spatial.., feature]`, and a kernel
  # if they are `[spatial.., input, output]`.

  alias EXLA.Graph.Operation
  alias EXLA.Pass.Sliding
  alias EXLA.StableHLO.{Builder, Kernels, Linear, Shaping, Value}

  @enforce_keys ~w(x kernel result layout axes batch inputs outputs feature_groups batch_groups precision)a
  defstruct @enforce_keys

  @typedoc "`:batch` is the result's, and `:inputs` and `:outputs` are the features of one group."
  @type t :: %__MODULE__{
          x: Value.t(),
          kernel: Value.t(),
          result: Value.t(),
          layout: [{:input | :kernel | :output, [Value.axis()]}],
          axes: [Sliding.geometry()],
          batch: pos_integer(),
          inputs: pos_integer(),
          outputs: pos_integer(),
          feature_groups: pos_integer(),
          batch_groups: pos_integer(),
          precision: atom()
        }

  # What is farther apart needs a repair, which takes the convolution as it is.
  @farthest 2 ** 20

  @doc "A product that stands for a part of a convolution, and so is exact whatever `:weights` says."
  @spec dot(Value.t(), Value.t(), keyword()) :: Value.t()
  def dot(x, y, opts), do: Builder.annotate(Linear.dot(x, y, opts), ours: :exact)

  @doc "Gives `nil` for a convolution that has no elements, huge steps, or sizes that do not fit."
  @spec new(Operation.t()) :: t() | nil
  def new(%{operands: [x, kernel], results: [result], attributes: attributes} = operation) do
    layout = attributes[:dimension_numbers]

    feature_groups = attributes[:feature_group_count]
    batch_groups = attributes[:batch_group_count]

    with true <- Enum.all?([x, kernel, result], &(Value.size(&1) > 0)),
         true <- Value.type(x) == Value.type(kernel) and min(feature_groups, batch_groups) == 1,
         true <- Enum.all?(layout, fn {_name, axes} -> Enum.sort(axes) == Value.axes(x) end),
         true <- Value.axes(kernel) == Value.axes(x),
         [batch, features | _] = Value.sizes!(x, layout[:input]),
         [outputs, inputs | _] = Value.sizes!(kernel, layout[:kernel]),
         true <- features == inputs * feature_groups and rem(batch, batch_groups) == 0,
         0 <- rem(outputs, feature_groups * batch_groups),
         axes = Sliding.axes(operation),
         true <- Enum.all?(axes, &modest?/1) do
      %__MODULE__{
        x: x,
        kernel: kernel,
        result: result,
        layout: layout,
        axes: axes,
        batch: div(batch, batch_groups),
        inputs: inputs,
        outputs: div(outputs, feature_groups * batch_groups),
        feature_groups: feature_groups,
        batch_groups: batch_groups,
        precision: attributes[:precision_config]
      }
    else
      _unusual -> nil
    end
  end

  defp modest?(axis) do
    Enum.all?([axis.stride, axis.base_dilation, axis.window_dilation], &(&1 in 1..@farthest)) and
      max(abs(axis.low), abs(axis.high)) <= @farthest
  end

  @spec groups(t()) :: pos_integer()
  def groups(view), do: view.feature_groups * view.batch_groups

  @doc "Whether it is a product: each pixel of the result comes from the one at its place alone."
  @spec pointwise?(t()) :: boolean()
  def pointwise?(view) do
    point? = &match?(%{size: 1, stride: 1, low: 0, high: 0, base_dilation: 1}, &1)
    groups(view) == 1 and Enum.all?(view.axes, point?)
  end

  @doc "One field of each spatial axis."
  @spec each(t(), atom()) :: [integer()]
  def each(view, field), do: Enum.map(view.axes, &Map.fetch!(&1, field))

  @doc "The product of one field of all spatial axes."
  @spec product(t(), atom()) :: integer()
  def product(view, field), do: Enum.product(each(view, field))

  @doc "Whether the kernels of `native/compute` take its type and rank."
  @spec for_kernels?(t()) :: boolean()
  def for_kernels?(view), do: Value.type(view.x) in [f: 32, f: 64] and view.axes != []

  @doc """
  Whether it is laid out as the gradient of another convolution's kernel. That sums over the
  other's batch, which is the first axis of both operands, and over all its positions.
  """
  @spec kernel_gradient?(t()) :: boolean()
  def kernel_gradient?(%{layout: layout} = view) do
    match?([input: [_, 0 | _], kernel: [_, 0 | _], output: _], layout) and
      view.inputs * product(view, :size) >= product(view, :positions)
  end

  @doc "The order that brings axes, given as `[first, second | spatial]`, to the plain layout."
  @spec plain_order([Value.axis()]) :: [Value.axis()]
  def plain_order([batch, feature | spatial]), do: [batch | spatial] ++ [feature]

  @spec plain_input(t()) :: Value.t()
  def plain_input(view), do: Shaping.transpose(view.x, plain_order(view.layout[:input]))

  @spec plain_kernel(t()) :: Value.t()
  def plain_kernel(%{kernel: kernel, layout: layout}) do
    [outputs, inputs | spatial] = layout[:kernel]
    Shaping.transpose(kernel, spatial ++ [inputs, outputs])
  end

  @doc "The dimensions of the result in the plain layout."
  @spec plain_dims(t()) :: [pos_integer()]
  def plain_dims(view), do: Value.sizes!(view.result, plain_order(view.layout[:output]))

  @doc "The result, from its elements in the plain layout."
  @spec from_plain(Value.t(), t()) :: Value.t()
  def from_plain(value, view) do
    value
    |> Shaping.reshape(List.to_tuple(plain_dims(view)))
    |> Shaping.transpose(inverse(plain_order(view.layout[:output])))
  end

  @doc "The order of axes that undoes another."
  @spec inverse([Value.axis()]) :: [Value.axis()]
  def inverse(order), do: for({_axis, place} <- Enum.sort(Enum.with_index(order)), do: place)

  @doc """
  For a kernel's gradient: the other convolution's input and its output's gradient, both in the
  plain layout, and that convolution's axes.
  """
  @spec differentiated(t()) :: {Value.t(), Value.t(), [Sliding.geometry()]}
  def differentiated(%{layout: layout} = view) do
    plain = fn value, [second, first | spatial] ->
      Shaping.transpose(value, plain_order([first, second | spatial]))
    end

    axes =
      for axis <- view.axes do
        %{axis | size: axis.positions, positions: axis.size}
        |> Map.merge(%{stride: axis.window_dilation, window_dilation: axis.stride})
      end

    {plain.(view.x, layout[:input]), plain.(view.kernel, layout[:kernel]), axes}
  end

  @doc "Calls a kernel that slides a window along `axes`, for a result of `dims`."
  @spec slide(String.t(), [Value.t()], [pos_integer()], [map()]) :: Value.t()
  def slide(target, [first | _] = operands, dims, axes) do
    [result] =
      Kernels.call(target, operands, [Value.resized(first, dims)],
        strides: Enum.map(axes, & &1.stride),
        low_padding: Enum.map(axes, & &1.low),
        base_dilations: Enum.map(axes, & &1.base_dilation),
        window_dilations: Enum.map(axes, & &1.window_dilation)
      )

    result
  end
end

defmodule EXLA.StableHLO.Linear do
  @moduledoc "Products, convolution, solvers and Fourier transforms."

  alias EXLA.StableHLO.{Builder, Value, Window}
  alias EXLA.Typespec

  @doc """
  Multiplies and sums, by default over the last axis of `x` and the first of `y`.

  The result has the batch axes, then what is left of `x`, then what is left of `y`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[[1, 2], [3, 4]], [1, 0]], &HLO.dot/2)
      [1, 3]

  ## Options

    * `:contract`, `:batch` - each `{axes_of_x, axes_of_y}`
    * `:precision` - `:default`, `:high` or `:highest`
    * `:type` - of the result; by default that of `x`
  """
  @spec dot(Value.t(), Value.t(), keyword()) :: Value.t()
  def dot(x, y, opts \\ []) do
    contract = {[length(Value.dims(x)) - 1], [0]}
    defaults = [contract: contract, batch: {[], []}, precision: :default, type: Value.type(x)]
    opts = Keyword.validate!(opts, defaults)
    {x_contract, y_contract} = opts[:contract]
    {x_batch, y_batch} = opts[:batch]
    x_paired = x_batch ++ x_contract
    y_paired = y_batch ++ y_contract

    if Value.sizes!(x, x_paired) != Value.sizes!(y, y_paired) do
      raise ArgumentError,
            "cannot pair the axes #{inspect(x_paired)} of #{x.typespec} " <>
              "with #{inspect(y_paired)} of #{y.typespec}"
    end

    dims =
      Value.sizes!(x, x_batch ++ (Value.axes(x) -- x_paired)) ++
        Value.sizes!(y, Value.axes(y) -- y_paired)

    numbers = [
      lhs_batching_dimensions: x_batch,
      rhs_batching_dimensions: y_batch,
      lhs_contracting_dimensions: x_contract,
      rhs_contracting_dimensions: y_contract
    ]

    typespec = Typespec.tensor(opts[:type], List.to_tuple(dims))

    Builder.op(:dot_general, [x, y], typespec,
      dot_dimension_numbers: numbers,
      precision_config: precision(opts[:precision])
    )
  end

  @doc """
  Slides `kernel` over `x`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[[[1.0, 2.0, 4.0]]], [[[-1.0, 1.0]]]], &HLO.convolution/2)
      [[[1.0, 2.0]]]

  ## Options

    * `:input_axes`, `:output_axes` - which axes are `[batch, feature | spatial]`; by default in that order
    * `:kernel_axes` - which are `[output_feature, input_feature | spatial]`
    * `:strides`, `:padding`, `:base_dilations`, `:window_dilations` - for each spatial axis
    * `:feature_groups`, `:batch_groups` - 1 by default
    * `:precision` - as in `dot/3`
  """
  @spec convolution(Value.t(), Value.t(), keyword()) :: Value.t()
  def convolution(x, kernel, opts \\ []) do
    axes = for key <- [:input_axes, :kernel_axes, :output_axes], do: {key, Value.axes(x)}
    defaults = axes ++ [feature_groups: 1, batch_groups: 1, precision: :default]
    {own, geometry} = Keyword.split(opts, Keyword.keys(defaults))
    opts = Keyword.merge(defaults, own)

    [batch, _features | spatial] = Value.sizes!(x, opts[:input_axes])
    [features, _inputs | sizes] = Value.sizes!(kernel, opts[:kernel_axes])
    window = Window.new(length(spatial), geometry)
    dims = [div(batch, opts[:batch_groups]), features | Window.positions(window, spatial, sizes)]

    layout = [input: opts[:input_axes], kernel: opts[:kernel_axes], output: opts[:output_axes]]

    Builder.op(:convolution, [x, kernel], Value.resized(x, place(dims, opts[:output_axes])),
      dimension_numbers: layout,
      window_strides: window.strides,
      padding: window.padding,
      lhs_dilation: window.base_dilations,
      rhs_dilation: window.window_dilations,
      feature_group_count: opts[:feature_groups],
      batch_group_count: opts[:batch_groups],
      precision_config: precision(opts[:precision])
    )
  end

  defp place(items, axes), do: for({_axis, item} <- Enum.sort(Enum.zip(axes, items)), do: item)

  defp precision(level) when level in [:default, :high, :highest], do: level

  defp precision(other) do
    raise ArgumentError,
          "expected :precision to be :default, :high or :highest, got: #{inspect(other)}"
  end

  @doc """
  The lower Cholesky factor of each matrix. What lies above the diagonal is undefined.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[[9.0]]], &HLO.cholesky/1)
      [[3.0]]
  """
  @spec cholesky(Value.t()) :: Value.t()
  def cholesky(x), do: Builder.op(:cholesky, [x], x.typespec, lower: true)

  @doc """
  Solves `a x = b` for triangular `a`, or `x a = b` with `left_side: false`.

  The other options are `lower: true`, `unit_diagonal: false` and `:transform`,
  which is `:no_transpose`, `:transpose` or `:adjoint`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[[2.0, 0.0], [1.0, 1.0]], [[4.0], [5.0]]], &HLO.triangular_solve/2)
      [[2.0], [3.0]]
  """
  @spec triangular_solve(Value.t(), Value.t(), keyword()) :: Value.t()
  def triangular_solve(a, b, opts \\ []) do
    defaults = [left_side: true, lower: true, unit_diagonal: false, transform: :no_transpose]
    {transform, flags} = opts |> Keyword.validate!(defaults) |> Keyword.pop!(:transform)
    attributes = [{:transpose_a, transform} | flags]
    Builder.op(:triangular_solve, [a, b], b.typespec, attributes)
  end

  @doc """
  Transforms the last axes. `lengths` are their sizes, on the real side for `:rfft` and `:irfft`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[3.0, 1.0]], &HLO.real(HLO.fft(&1, :rfft, [2])))
      [4.0, 2.0]
  """
  @spec fft(Value.t(), :fft | :ifft | :rfft | :irfft, [pos_integer(), ...]) :: Value.t()
  def fft(%Value{typespec: %{type: {_kind, bits}}} = x, kind, lengths) do
    {type, last} =
      case kind do
        :rfft -> {{:c, 2 * bits}, div(List.last(lengths), 2) + 1}
        :irfft -> {{:f, div(bits, 2)}, List.last(lengths)}
        complex when complex in [:fft, :ifft] -> {Value.type(x), List.last(lengths)}
      end

    shape = x |> Value.dims() |> List.replace_at(-1, last) |> List.to_tuple()
    attributes = [fft_type: kind, fft_length: lengths]
    Builder.op(:fft, [x], Typespec.tensor(type, shape), attributes)
  end
end

defmodule EXLA.Ops.Linear do
  @moduledoc false
  # Products, convolution, triangular systems and Fourier transforms.

  import EXLA.Ops.Types

  alias EXLA.Ops.Unary
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.{Builder, Value}
  alias EXLA.Typespec

  @spec names() :: [atom()]
  def names, do: ~w(dot conv triangular_solve fft ifft)a

  @spec lower(atom(), Typespec.t(), [term()], atom()) :: Value.t()
  def lower(:dot, out, [x, x_contract, x_batch, y, y_contract, y_batch], precision) do
    HLO.dot(cast(x, working(out.type)), cast(y, working(out.type)),
      contract: {x_contract, y_contract},
      batch: {x_batch, y_batch},
      precision: precision
    )
  end

  def lower(:conv, out, [x, kernel, opts], precision) do
    HLO.convolution(cast(x, working(out.type)), cast(kernel, working(out.type)),
      input_axes: opts[:input_permutation],
      kernel_axes: opts[:kernel_permutation],
      output_axes: opts[:output_permutation],
      strides: opts[:strides],
      padding: opts[:padding],
      base_dilations: opts[:input_dilation],
      window_dilations: opts[:kernel_dilation],
      feature_groups: opts[:feature_group_size],
      batch_groups: opts[:batch_group_size],
      precision: precision
    )
  end

  def lower(:triangular_solve, out, [a, b, opts], _precision) do
    [a, b] = Enum.map([a, b], &cast(&1, working(out.type)))
    left? = !!opts[:left_side]
    rank = length(Value.dims(b))
    vector? = rank < length(Value.dims(a))

    b =
      if vector?,
        do: HLO.reshape(b, Tuple.insert_at(out.shape, if(left?, do: rank, else: rank - 1), 1)),
        else: b

    a = if opts[:transform_a] == :conjugate, do: Unary.conjugate(a), else: a
    transform = if opts[:transform_a] == :transpose, do: :transpose, else: :no_transpose
    HLO.triangular_solve(a, b, left_side: left?, lower: !!opts[:lower], transform: transform)
  end

  def lower(name, out, [x, opts], _precision) when name in [:fft, :ifft] do
    {:c, bits} = out.type
    x = cast(x, if(elem(Value.type(x), 0) == :c, do: out.type, else: {:f, div(bits, 2)}))

    how = [
      axis: opts[:axis],
      length: opts[:length],
      inverse: name == :ifft,
      eps: (opts[:eps] || 0) / 1
    ]

    Builder.composite(:fourier, [x], how, fn -> transform(cast(x, out.type), name, how) end)
  end

  defp transform(x, name, axis: axis, length: length, inverse: _inverse, eps: eps) do
    amounts = Enum.with_index(Value.dims(x), &{0, if(&2 == axis, do: length - &1, else: 0), 0})
    swap = Value.with_last(x, axis)

    spectrum =
      x
      |> HLO.pad(HLO.constant(0, Value.type(x)), amounts)
      |> HLO.transpose(swap)
      |> HLO.fft(name, [length])
      |> HLO.transpose(swap)

    clean = &HLO.select(HLO.compare(HLO.abs(&1), :le, eps), 0, &1)
    HLO.complex(clean.(HLO.real(spectrum)), clean.(HLO.imag(spectrum)))
  end
end

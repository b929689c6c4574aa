defmodule EXLA.Fuzz.Nx.Backends do
  @moduledoc "Computes one operation of `EXLA.Ops` on `Nx.BinaryBackend`, or eagerly on `EXLA.Backend`."

  import EXLA.Fuzz.Number, only: [is_integral: 1, is_narrow_float: 1]

  alias EXLA.Fuzz.{Number, Tensor}

  # These are blocks, which a backend has no callback for.
  @blocks ~w(take take_along_axis cumulative_sum cumulative_product cumulative_max cumulative_min)a

  @scatters [:window_scatter_max, :window_scatter_min]

  def eager(name, out, args), do: call(EXLA.Backend, name, out, args)

  @doc "Is `nil` where the backend raises, or is known to differ."
  def binary(name, out, args) do
    cond do
      differs?(name, args) -> nil
      name == :bitcast -> call(Nx.BinaryBackend, name, out, args)
      name == :as_type -> rounded(name, out, Enum.map(args, &in_range(&1, out.type)))
      name in [:argmax, :argmin] -> rounded(name, out, searching(out, args))
      true -> rounded(name, out, clamped(name, args))
    end
  rescue
    _no_answer -> nil
  end

  # The backend truncates narrow floats, so it computes in f64 here, and the result is rounded.
  defp rounded(name, out, args) do
    wide = widened(name, out)
    result = call(Nx.BinaryBackend, name, wide, Tensor.map_in(args, &widened(name, &1)))

    cond do
      Tensor.typespec(result) != Tensor.typespec(wide) -> nil
      wide == out -> result
      true -> Tensor.new(Enum.map(result.values, &Number.nearest(&1, out.type)), out)
    end
  end

  defp widened(_name, %{type: type} = x) when is_narrow_float(type), do: %{x | type: {:f, 64}}

  defp widened(name, %{type: {_kind, bits}} = x) when name in @scatters and bits < 8,
    do: %{x | type: {:s, 32}}

  defp widened(_name, x), do: x

  # The backend lets a float wrap around an integer type's range, and saturates only an infinity.
  defp in_range(%{type: from} = x, to) when is_integral(to) and not is_integral(from) do
    beyond = fn value ->
      case hd(Number.parts(value)) do
        real when is_atom(real) ->
          real

        real when trunc(real) > 0 ->
          if trunc(real) > Number.greatest(to), do: :infinity, else: real

        real ->
          if trunc(real) < Number.least(to), do: :neg_infinity, else: real
      end
    end

    Tensor.new(Enum.map(x.values, beyond), %{x | type: {:f, 64}})
  end

  defp in_range(x, _to), do: x

  # Nx flattens a whole vectorized tensor into its last axis, but with `:keep_axis` it names another.
  defp searching(out, [x, opts]) do
    fits? =
      !opts[:axis] or
        Tuple.product(Tuple.delete_at(x.shape, opts[:axis])) == Tuple.product(out.shape)

    [x, if(fits?, do: opts, else: Keyword.put(opts, :axis, Tensor.rank(x) - 1))]
  end

  # Where the backend would raise, EXLA reads the nearest element.
  defp clamped(name, [x, indices, opts]) when name in [:take, :take_along_axis, :gather] do
    sizes = Stream.cycle(for axis <- opts[:axes] || [opts[:axis]], do: elem(x.shape, axis))
    values = Enum.zip_with(indices.values, sizes, &(&1 |> min(&2 - 1) |> max(0)))
    [x, Tensor.new(values, %{indices | type: {:s, 64}}), opts]
  end

  defp clamped(_name, args), do: args

  # The backend scrambles a transform along an axis before the last two.
  defp differs?(name, [x, opts]) when name in [:fft, :ifft],
    do: opts[:axis] < Tensor.rank(x) - 2

  # It misreads the updates that Nx has flattened under a vectorized axis.
  defp differs?(name, [_x, indices, updates, _opts]) when name in [:indexed_add, :indexed_put],
    do: elem(updates.shape, 0) != elem(indices.shape, 0)

  # It compares and adds their elements as s32 or f32, whatever their type.
  defp differs?(name, [%{type: type} | _]) when name in @scatters,
    do: type == {:u, 32} or elem(type, 1) == 64

  # It gives 1 for the sign of any complex number, and leaves the principal branch of the others.
  defp differs?(name, [%{type: {:c, _}}]) when name in [:sign, :acos, :acosh], do: true

  # It finds a complex number equal to itself although a part is NaN.
  defp differs?(name, [%{type: {:c, _}}, %{type: {:c, _}}] = args)
       when name in [:equal, :not_equal],
       do: not Enum.all?(args, &Tensor.finite?/1)

  # It takes a complex zero for true.
  defp differs?(name, [%{type: {:c, _}} | _]) when name in [:all, :any, :select], do: true

  # It has its own ideas of a complex power of zero, or of what is not finite.
  defp differs?(:pow, [base, %{type: {:c, _}}]),
    do: not Tensor.finite?(base) or Enum.any?(base.values, &(Number.size(&1) == 0))

  # It has its own ideas of `sign(-inf)`, `tanh(-inf)`, `atan2(-1, -inf)`, `pow(NaN, 0)` and `1 / -inf`.
  defp differs?(name, args) when name in [:sign, :tanh, :atan2, :pow, :divide],
    do: not Enum.all?(args, &Tensor.finite?/1) or mixed_signs?(args)

  defp differs?(name, args),
    do: name in [:quotient, :remainder, :min, :max, :clip, :right_shift] and mixed_signs?(args)

  # EXLA computes these in s64.
  defp mixed_signs?(args),
    do: Enum.any?(args, &(&1.type == {:u, 64})) and Enum.any?(args, &match?({:s, _}, &1.type))

  defp call(backend, name, out, args) do
    args = Tensor.map_in(args, &to_nx(&1, backend))

    cond do
      name in @blocks -> Nx.as_type(apply(Nx, name, args), out.type)
      name in [:iota, :eye] -> apply(backend, name, [template(out) | args] ++ [[]])
      true -> apply(backend, name, [template(out) | args])
    end
    |> from_nx()
  end

  def template(%{type: type, shape: shape}) do
    names = List.duplicate(nil, tuple_size(shape))
    %Nx.Tensor{type: type, shape: shape, names: names, data: %Nx.TemplateBackend{}}
  end

  def to_nx(tensor, backend \\ Nx.BinaryBackend),
    do: backend.from_binary(template(tensor), Tensor.to_binary(tensor), [])

  def from_buffer(%EXLA.BinaryBuffer{data: data, typespec: typespec}),
    do: Nx.BinaryBackend.from_binary(template(typespec), data, [])

  def from_buffer(%EXLA.DeviceBuffer{typespec: typespec} = buffer),
    do: %{template(typespec) | data: %EXLA.Backend{buffer: buffer}}

  def from_nx(tensor), do: Tensor.from_binary(Nx.to_binary(tensor), tensor)
end

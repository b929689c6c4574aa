defmodule EXLA.Ops.Signatures do
  @moduledoc false
  # The arguments and options that each operation is known to have. A later Nx may pass more, and
  # to ignore one could give a wrong number.

  @window [:padding, :strides, :window_dilations]

  # The number of arguments after the output's template, and the options among them.
  @signatures for {names, signature} <- [
                    {~w(eye)a, {0, []}},
                    {~w(iota reshape)a, {1, []}},
                    {~w(squeeze transpose reverse concatenate stack)a, {2, []}},
                    {~w(broadcast pad put_slice select clip)a, {3, []}},
                    {~w(slice)a, {4, []}},
                    {~w(dot)a, {6, []}},
                    {~w(sum product reduce_max reduce_min all any)a, {2, [:axes, :keep_axes]}},
                    {~w(argmax argmin)a, {2, [:axis, :keep_axis, :tie_break, :type]}},
                    {~w(reduce)a, {4, [:axes, :keep_axes, :type]}},
                    {~w(sort argsort)a, {2, [:axis, :direction, :stable, :type]}},
                    {~w(cumulative_sum cumulative_product cumulative_min cumulative_max)a,
                     {2, [:axis, :reverse]}},
                    {~w(take take_along_axis)a, {3, [:axis]}},
                    {~w(gather)a, {3, [:axes]}},
                    {~w(indexed_add indexed_put)a, {4, [:axes]}},
                    {~w(window_sum window_product window_max window_min)a, {3, @window}},
                    {~w(window_reduce)a, {5, @window}},
                    {~w(window_scatter_max window_scatter_min)a, {5, [:padding, :strides]}},
                    {~w(fft ifft)a, {2, [:axis, :length, :eps]}},
                    {~w(triangular_solve)a, {3, [:lower, :left_side, :transform_a]}},
                    {~w(conv)a,
                     {3,
                      ~w(strides padding input_dilation kernel_dilation feature_group_size batch_group_size)a ++
                        ~w(input_permutation kernel_permutation output_permutation)a}}
                  ],
                  name <- names,
                  into: %{},
                  do: {name, signature}

  @choices %{
    tie_break: [:low, :high],
    direction: [:asc, :desc],
    transform_a: [:none, :transpose, :conjugate]
  }

  @doc "Operations that are not listed here take `elementwise` operands and nothing else."
  @spec check!(atom(), [term()], elementwise :: pos_integer()) :: :ok
  def check!(name, args, elementwise) do
    {arity, known} = Map.get(@signatures, name, {elementwise, []})

    if length(args) != arity,
      do: refuse(name, "with #{length(args)} arguments: it knows the form with #{arity}")

    for [{key, _value} | _] = opts when is_atom(key) <- args, {key, value} <- opts do
      cond do
        key not in known ->
          refuse(name, "with the option #{inspect(key)}")

        value not in Map.get(@choices, key, [value]) ->
          refuse(name, "with #{key}: #{inspect(value)}")

        true ->
          :ok
      end
    end

    :ok
  end

  @spec refuse(atom(), String.t()) :: no_return()
  defp refuse(name, how),
    do: raise(ArgumentError, "EXLA cannot compile the operation #{inspect(name)} #{how}")
end

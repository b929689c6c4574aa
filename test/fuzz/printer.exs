defmodule EXLA.Fuzz.Printer do
  @moduledoc "Writes a program as Elixir that runs it with Nx."

  alias EXLA.Fuzz.{Program, Tensor}
  alias EXLA.Fuzz.Program.Var

  @linear_algebra ~w(triangular_solve qr cholesky lu eigh svd solve invert determinant norm
                     matrix_power adjoint pinv)a

  @longest_period 300

  @doc "The module of Nx that has an operation."
  def module(op) when op in @linear_algebra, do: Nx.LinAlg
  def module(op) when op in [:uniform_split, :normal_split, :randint_split], do: Nx.Random
  def module(_op), do: Nx

  def source(program) do
    {vars, tensors} = Program.arguments(program)

    """
    defmodule Finding do
      import Nx.Defn

      defn run(#{list(vars)}) do
        #{steps(program)}
        {#{list(program.results)}}
      end
    end

    #{quantized(program)}
    EXLA.jit_apply(&Finding.run/#{length(vars)}, [#{list(tensors)}], #{static(program.options || [])})
    """
    |> Code.format_string!(line_length: 120)
    |> IO.iodata_to_binary()
  end

  defp quantized(%{quantized: none}) when none == %{}, do: ""

  defp quantized(program),
    do: "# By their numbers, these arguments are quantized: #{inspect(program.quantized)}"

  defp steps(program) do
    for {vars, op, args} <- program.steps, op != :argument, into: "" do
      "#{pattern(vars, op)} = #{call(op, args)}\n"
    end
  end

  defp pattern(vars, :while), do: "{_, _, {#{list(vars)}}}"
  defp pattern(vars, _op), do: pack(vars)

  defp call(:constant, [tensor]), do: term(tensor)

  defp call(:if, [predicate, on_true, on_false]),
    do: "if #{term(predicate)} do\n#{body(on_true)}\nelse\n#{body(on_false)}\nend"

  defp call(:while, [first, limit, {comparison, stride}, state, inner]) do
    [counter | carried] = inner.parameters
    {i, initial} = {term(counter), Enum.zip_with(carried, state, &"#{term(&1)} = #{term(&2)}")}

    """
    while {#{i} = #{term(first)}, #{i}_limit = #{term(limit)}, {#{Enum.join(initial, ", ")}}}, Nx.#{comparison}(#{i}, #{i}_limit) do
      #{steps(inner)}{#{i} + #{stride}, #{i}_limit, {#{list(inner.results)}}}
    end\
    """
  end

  defp call(:grad, [x, inner]),
    do: "grad(#{term(x)}, fn #{list(inner.parameters)} ->\n#{body(inner)} |> Nx.sum()\nend)"

  defp call(:vectorized, [vars, inner]) do
    rows = Enum.map_join(vars, ", ", &"Nx.vectorize(#{term(&1)}, :rows)")
    "#{term(inner)}.(#{rows}) |> Nx.devectorize(keep_names: false)"
  end

  defp call(op, args), do: "#{inspect(module(op))}.#{op}(#{list(args)})"

  defp body(program), do: steps(program) <> pack(program.results)

  defp pack([one]), do: term(one)
  defp pack(several), do: "{#{list(several)}}"

  defp list(terms), do: Enum.map_join(terms, ", ", &term/1)

  defp term(%Var{id: id}), do: "v#{id}"
  defp term(%Program{} = inner), do: "(fn #{list(inner.parameters)} ->\n#{body(inner)}\nend)"

  defp term(%Tensor{} = tensor) do
    type = EXLA.Typespec.tensor(tensor.type, {})

    if period = Tensor.big?(tensor) && period(tensor.values) do
      count = Tensor.count(tensor)

      "Nx.tensor(#{nest(period, [length(period)])}, type: :#{type})" <>
        " |> Nx.tile([#{div(count, length(period)) + 1}])" <>
        " |> Nx.slice([0], [#{count}]) |> Nx.reshape(#{static(tensor.shape)})"
    else
      "Nx.tensor(#{nest(tensor.values, Tensor.dims(tensor))}, type: :#{type})"
    end
  end

  defp term(terms) when is_list(terms),
    do: if(Keyword.keyword?(terms), do: static(terms), else: "[#{list(terms)}]")

  defp term(other), do: static(other)

  # The first few elements, if the rest repeat them.
  defp period(values) do
    Enum.find_value(1..@longest_period, fn length ->
      {first, rest} = Enum.split(values, length)
      List.starts_with?(values, rest) && first
    end)
  end

  defp nest([{re, im}], []), do: "Complex.new(#{inspect(re)}, #{inspect(im)})"
  defp nest([value], []), do: inspect(value)

  defp nest(values, [dim | dims]) do
    rows = Enum.chunk_every(values, div(length(values), dim))
    "[#{Enum.map_join(rows, ", ", &nest(&1, dims))}]"
  end

  defp static(term), do: inspect(term, charlists: :as_lists, limit: :infinity)
end

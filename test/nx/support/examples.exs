defmodule EXLA.Test.Examples do
  @moduledoc "Runs the examples in a function's documentation, and lets their floats differ a little."

  import ExUnit.Assertions

  @float ~r/[-+]?\d+\.\d+(?:e-?\d+)?/

  def check(module, function, skip) do
    {:docs_v1, _, _, _, _, _, docs} = Code.fetch_docs(module)

    [text] =
      for {{:function, name, arity}, _, _, %{"en" => text}, _} <- docs,
          {name, arity} == function,
          do: text

    examples =
      for [example] <- Regex.scan(~r/^ *iex>.*(?:\n *\S.*)*/m, text),
          not String.contains?(example, skip),
          do: example

    assert examples != []

    for example <- examples do
      example |> String.split(~r/^ *iex>/m, trim: true) |> Enum.reduce([], &step/2)
    end
  end

  defp step(text, binding) do
    [first | rest] = text |> String.split("\n") |> Enum.map(&String.trim/1)
    {more, expected} = Enum.split_while(rest, &String.starts_with?(&1, "...>"))
    code = Enum.join([first | Enum.map(more, &String.trim_leading(&1, "...>"))], "\n")
    {found, binding} = evaluate(code, binding)

    case Enum.join(expected, " ") do
      "" ->
        refute is_exception(found)

      "** " <> _ = error ->
        assert squeeze("** (#{inspect(found.__struct__)}) #{Exception.message(found)}") ==
                 squeeze(error)

      "#" <> _ = shown ->
        assert_alike(inspect(found), shown, code)

      term ->
        assert_alike(inspect(found), inspect(elem(Code.eval_string(term), 0)), code)
    end

    binding
  end

  defp evaluate(code, binding) do
    {outcome, _warnings} =
      Code.with_diagnostics(fn ->
        Code.eval_string("import Nx, only: :sigils\n" <> code, binding)
      end)

    outcome
  rescue
    error -> {error, binding}
  end

  defp assert_alike(found, expected, code) do
    outline = &squeeze(Regex.replace(@float, &1, "_"))
    floats = &for([number] <- Regex.scan(@float, &1), do: String.to_float(number))
    tolerance = if expected =~ "f16", do: 1.0e-2, else: 1.0e-4
    close? = &(abs(&1 - &2) <= tolerance * max(abs(&2), 1))

    assert outline.(found) == outline.(expected) and
             Enum.all?(Enum.zip_with(floats.(found), floats.(expected), close?)),
           "#{code}\ngave #{found}\nand not #{expected}"
  end

  defp squeeze(text), do: String.replace(text, ~r/\s+/, "")
end

defmodule EXLA.NxExampleTest do
  use ExUnit.Case, async: true

  test "nx.exs finds the coefficients that its data was made from" do
    output = ExUnit.CaptureIO.capture_io(fn -> Code.eval_file("examples/nx.exs") end)
    assert {[a, b, c], []} = Code.eval_string(String.trim_leading(output, "fitted coefficients:"))
    for {found, made} <- [{a, 0.5}, {b, -2}, {c, 3}], do: assert_in_delta(found, made, 0.03)
  end
end

defmodule EXLA.ReloadsTest do
  # Not async: a module that is replaced has every function traced again.
  use ExUnit.Case

  alias EXLA.Reloads

  defp define(number) do
    ExUnit.CaptureIO.capture_io(:stderr, fn ->
      Code.compile_string("defmodule EXLA.ReloadsTest.Changing, do: def(value, do: #{number})")
    end)

    Reloads.generation()
  end

  test "the generation changes when a module is replaced or deleted, and only then" do
    start = Reloads.generation()
    assert define(1) == start
    assert define(1) == start
    :code.priv_dir(:exla)
    assert Reloads.generation() == start

    replaced = define(2)
    :code.purge(EXLA.ReloadsTest.Changing)
    :code.delete(EXLA.ReloadsTest.Changing)
    assert length(Enum.uniq([start, replaced, Reloads.generation()])) == 3
  end
end

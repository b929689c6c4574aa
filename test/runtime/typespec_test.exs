defmodule EXLA.TypespecTest do
  use EXLA.Case, async: true

  doctest EXLA.Typespec

  test "changes its type or its shape" do
    assert Typespec.to_type(f32({2}), {:u, 8}) == u8({2})
    assert Typespec.to_shape(f32({2}), {}) == f32({})
  end

  test "refuses what is not a type or a shape" do
    assert_raise ArgumentError, ~r/got: {:f, 24}/, fn -> Typespec.tensor({:f, 24}, {}) end
    assert_raise ArgumentError, ~r/got: {-1}/, fn -> f32({-1}) end
    assert_raise ArgumentError, ~r/got: \[2\]/, fn -> f32([2]) end
  end
end

defmodule EXLA.UnknownCallbacksTest do
  use ExUnit.Case, async: true

  defmodule LaterBehaviour do
    @callback add(number(), number()) :: number()
    @callback add(number(), number(), keyword()) :: number()
    @callback hypot(number(), number()) :: number()
    @callback with_default(number()) :: number()
    @optional_callbacks with_default: 1
  end

  defmodule Backend do
    @behaviour LaterBehaviour
    @before_compile EXLA.UnknownCallbacks

    @impl true
    def add(x, y), do: x + y
  end

  test "a new callback, or a new arity, raises with its name" do
    assert Backend.add(1, 2) == 3

    assert_raise ArgumentError, ~r"does not know .*LaterBehaviour.hypot/2", fn ->
      Backend.hypot(3, 4)
    end

    assert_raise ArgumentError, ~r"LaterBehaviour.add/3", fn -> Backend.add(1, 2, []) end
  end

  test "an optional one is left to its default" do
    refute function_exported?(Backend, :with_default, 1)
  end
end

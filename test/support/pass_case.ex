defmodule EXLA.PassCase do
  @moduledoc "Helpers for tests of passes. An input is `{type, shape, values}`."

  use ExUnit.CaseTemplate

  import EXLA.Case, only: [buffer: 2, target: 0, values: 1]

  alias EXLA.{Executable, StableHLO, Typespec}

  using do
    quote do
      use EXLA.Case, async: true
      import EXLA.PassCase, warn: false
    end
  end

  def floats(shape, values), do: {{:f, 32}, shape, values}

  def counting(shape, type \\ {:f, 32}) do
    number = if elem(type, 0) == :c, do: &{&1, -&1}, else: & &1
    {type, shape, Enum.map(0..(Tuple.product(shape) - 1)//1, number)}
  end

  def text(inputs, fun, opts \\ []) do
    typespecs = for {type, shape, _values} <- inputs, do: Typespec.tensor(type, shape)

    StableHLO.program(
      typespecs,
      &apply(fun, &1),
      Keyword.put_new(opts, :platform, target().platform)
    )
  end

  @doc "Whether the pass changes the program."
  def fires?(pass, inputs, fun, opts \\ []),
    do: text(inputs, fun, opts) != text(inputs, fun, [disabled_passes: [pass]] ++ opts)

  @doc "The numbers of all results, one after another."
  def run(inputs, fun, opts \\ []), do: run_text(text(inputs, fun, opts), inputs, [])

  @doc "As `run/3`, on the host whatever the tests' platform."
  def on_host(inputs, fun),
    do: run_text(text(inputs, fun, platform: :host), inputs, client: EXLA.Client.fetch!(:host))

  @doc "Asserts that the pass changes the program, and not its results."
  def assert_rewrites(pass, inputs, fun) do
    assert fires?(pass, inputs, fun)
    assert run(inputs, fun) == run(inputs, fun, disabled_passes: [pass])
  end

  @doc "What the plugin makes of the program without these passes: its numbers, or `:dies`."
  def unrepaired(passes, inputs, fun) do
    run_text(text(inputs, fun, disabled_passes: passes), inputs, disabled_passes: passes)
  rescue
    error in RuntimeError ->
      if error.message =~ "crash", do: :dies, else: reraise(error, __STACKTRACE__)
  end

  def run_text(text, inputs, opts) do
    buffers =
      for {type, shape, values} <- inputs, do: buffer(values, Typespec.tensor(type, shape))

    {client, opts} = Keyword.pop_lazy(opts, :client, &target/0)
    [outputs] = Executable.run(Executable.compile(client, text, opts), [buffers])
    Enum.flat_map(outputs, &values/1)
  end
end

defmodule EXLA.NxCase do
  @moduledoc "Helpers for tests of the Nx layer."

  use ExUnit.CaseTemplate

  using do
    quote do
      import EXLA.NxCase, warn: false
      import Nx.Defn, warn: false
    end
  end

  def device(data, opts \\ []) do
    {location, opts} = Keyword.split(opts, [:client, :device_id])

    data
    |> Nx.tensor([backend: Nx.BinaryBackend] ++ opts)
    |> Nx.backend_copy({EXLA.Backend, location})
  end

  @doc "`hook` in Nx 0.13, and `io_call` in 1.x."
  def hook(container, name_or_function) do
    name =
      if function_exported?(Code.ensure_loaded!(Nx.Defn.Kernel), :io_call, 2),
        do: :io_call,
        else: :hook

    apply(Nx.Defn.Kernel, name, [container, name_or_function])
  end

  def location(%{data: %EXLA.Backend{buffer: buffer}}), do: {buffer.client_name, buffer.device_id}

  @doc "Every number in a container, in order."
  def numbers(container),
    do: [container] |> Nx.Defn.Composite.flatten_list() |> Enum.flat_map(&Nx.to_flat_list/1)

  @doc "Asserts that EXLA gives what Nx's evaluator gives on the binary backend, for `fun` or for a `:reference`."
  def assert_as_evaluated(fun, args, opts \\ []) do
    {reference, opts} = Keyword.pop(opts, :reference, fun)
    expected = Nx.Defn.jit_apply(reference, args, compiler: Nx.Defn.Evaluator)
    found = EXLA.jit_apply(fun, args, opts)
    assert Nx.to_template(found) == Nx.to_template(expected)

    assert Enum.all?(
             Enum.zip_with(
               numbers(found),
               numbers(expected),
               &(abs(&1 - &2) <= 1.0e-4 * max(abs(&2), 1))
             )
           ),
           left: numbers(found),
           right: numbers(expected)
  end

  @doc "Returns the result of `fun`, and the compilations that this process and its tasks made meanwhile."
  def compilations(fun) do
    id = make_ref()
    :telemetry.attach(id, [:exla, :compilation], &__MODULE__.forward/4, {self(), id})
    result = fun.()
    :telemetry.detach(id)
    events = Stream.repeatedly(fn -> receive(do: ({^id, event} -> event), after: (0 -> nil)) end)
    {result, Enum.take_while(events, & &1)}
  end

  def forward(_event, measurements, metadata, {test, id}) do
    if test in [self() | Process.get(:"$callers", [])],
      do: send(test, {id, Map.merge(measurements, metadata)})
  end
end

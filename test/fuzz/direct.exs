defmodule EXLA.Fuzz.Direct do
  @moduledoc "Computes each operation of a reference with `EXLA.Direct` too, and compares them."

  alias EXLA.{Client, Direct}
  alias EXLA.Fuzz.{Bounds, Tensor}

  @doc """
  Throws a disagreement unless the direct result is a right answer beside `result`. If that is
  the compiled operation's, the two must be identical, unless the direct one says that it rounds.
  """
  def check(result, name, args, reference) do
    args = Bounds.without_radii(args)

    buffers = Tensor.map_in(args, &Tensor.to_buffer/1)
    out = Tensor.typespec(result)

    with [] <- Application.get_env(:exla, :disabled_passes, []),
         %{} = steps <- Direct.plan(name, out, buffers) do
      found = Tensor.from_buffer(Direct.take(steps, out, {Client.fetch!(:host), 0}))
      Process.put(__MODULE__, Process.get(__MODULE__, 0) + 1)

      cond do
        found.values === result.values -> :ok
        reference.compiled? and not steps.rounds? -> throw({:direct, name, result, found})
        true -> within_radius(Bounds.attach(result, name, args, reference), name, found)
      end
    end
  end

  defp within_radius(expected, name, found),
    do: if(Tensor.misses(expected, found) != [], do: throw({:direct, name, expected, found}))

  @doc "How many operations this process has compared since it last asked."
  def take_count, do: Process.delete(__MODULE__) || 0
end

defmodule EXLA.Fuzz.Reach do
  @moduledoc "Notes which passes and kernels a program meets."

  alias EXLA.Graph.Operation

  @type mark :: {:pass, atom()} | {:kernel, String.t()} | {:weights, String.t()}

  @doc "A function for the option `:observe`, which reports to this process."
  def observer do
    collector = self()
    fn pass, graph -> send(collector, {__MODULE__, [{:pass, pass} | calls(graph.body)]}) end
  end

  def note(mark), do: send(self(), {__MODULE__, [mark]})

  @doc "What has been reported to this process since it last asked."
  def take(marks \\ []) do
    receive do
      {__MODULE__, more} -> take(more ++ marks)
    after
      0 -> Enum.uniq(marks)
    end
  end

  defp calls(%Operation{name: :custom_call, attributes: attributes}) do
    config = attributes[:backend_config]
    forms = for {:weights, form} <- List.wrap(config), do: {:weights, form}
    [{:kernel, attributes[:call_target_name]} | forms]
  end

  defp calls(%Operation{regions: regions}), do: Enum.flat_map(regions, &calls/1)
  defp calls(%{operations: operations}), do: Enum.flat_map(operations, &calls/1)
end

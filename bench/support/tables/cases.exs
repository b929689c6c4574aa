Code.require_file("../table.exs", __DIR__)

defmodule Bench.Tables.Cases do
  @moduledoc "Small programs that a compiler can make very slow. Each file of cases/ has some."

  import Bench.Table

  @typedoc "A target that is a function measures something. `:prepare` returns what to time."
  @type row :: %{name: String.t(), target_ms: number() | (-> number()), prepare: (-> (-> any()))}

  @modules for file <- Path.wildcard(Path.join(__DIR__, "../cases/*.exs")),
               {module, _code} <- Code.require_file(file) || [],
               function_exported?(module, :rows, 0),
               do: module

  @spec names() :: [String.t()]
  def names, do: Enum.map(rows(), & &1.name)

  @spec print([String.t()]) :: :ok
  def print(names) do
    header(["Program", "EXLA (quartiles)", "Target", "Met"])
    for row <- rows(), row.name in names, do: line(apart(fn -> measure(row) end))
    :ok
  end

  defp rows, do: Enum.flat_map(@modules, & &1.rows())

  defp measure(%{name: name, target_ms: target, prepare: prepare}) do
    [ours] = in_turn([timed(prepare.())], 1 / 3)
    target = if(is_function(target), do: target.(), else: target) / 1000
    [name, spread(ours), duration(target), verdict(median(ours) <= target)]
  end
end

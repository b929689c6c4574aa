defmodule EXLA.Pipeline do
  @moduledoc false
  # The one way from a function to a program's text: the builder, the passes and the printer.

  alias EXLA.{Graph, Passes, Target, Typespec}
  alias EXLA.Graph.Printer
  alias EXLA.Passes.Control.StoppableLoops
  alias EXLA.StableHLO.{Builder, Sharding}

  @options [:platform, :target, :mesh, :shardings, :disabled_passes, :observe] ++
             [donate: [], mesh_name: "mesh"]

  @doc """
  The program after its passes, and the function that writes it. The options are those
  of `EXLA.StableHLO.program/3`, a `:target` in place of its `:platform`, and `:observe`.
  """
  @spec run([Typespec.t()], Builder.body(), keyword()) :: {Graph.t(), (Graph.t() -> String.t())}
  def run(typespecs, fun, opts) do
    opts = Keyword.validate!(opts, @options)
    mesh = opts[:mesh]
    donations = Map.new(opts[:donate])

    graph = Builder.function(typespecs, fun)
    check!(graph, donations, mesh)

    attributes =
      typespecs
      |> shardings(mesh, opts[:shardings], opts[:mesh_name])
      |> Enum.with_index(&(&1 ++ donation(donations[&2])))

    disabled = opts[:disabled_passes] || Application.get_env(:exla, :disabled_passes, [])
    target = %{target(opts) | donates?: donations != %{}}
    graph = Passes.run(graph, target, disabled, opts[:observe])

    hidden =
      for flag <- Enum.drop(graph.body.parameters, length(typespecs)),
          do: divided(flag, mesh, opts[:mesh_name]) ++ StoppableLoops.attributes()

    preamble = if mesh, do: Sharding.declaration(mesh, opts[:mesh_name]), else: []
    {graph, &Printer.text(&1, preamble, attributes ++ hidden)}
  end

  defp check!(%Graph{body: body, names: names}, donations, mesh) do
    parameters = List.to_tuple(body.parameters)
    results = List.to_tuple(body.results)
    Enum.each(donations, &check_donation!(&1, parameters, results))

    if mesh && :after_all in names,
      do: raise(ArgumentError, "a sharded program cannot have feeds, hooks or callbacks")
  end

  defp target(opts) do
    target = opts[:target] || Target.new(opts[:platform])
    if opts[:mesh], do: Target.sharded(target, Sharding.count!(opts[:mesh])), else: target
  end

  defp divided(_value, nil, _name), do: []

  defp divided(value, mesh, name) do
    sharding = %{0 => Enum.to_list(0..(tuple_size(mesh) - 1)//1)}
    hd(shardings([value.typespec], mesh, [sharding], name))
  end

  defp shardings(typespecs, nil, nil, _name), do: Enum.map(typespecs, fn _ -> [] end)

  defp shardings(_typespecs, nil, _shardings, _name),
    do:
      raise(
        ArgumentError,
        "input sharding configuration provided but no device mesh was provided"
      )

  defp shardings(typespecs, mesh, shardings, name) do
    Sharding.check_count!(shardings, length(typespecs))
    Enum.zip_with(typespecs, shardings, &["sdy.sharding": Sharding.attribute(&1, &2, mesh, name)])
  end

  defp donation(nil), do: []
  defp donation(result), do: ["tf.aliasing_output": {:mlir, "#{result} : i32"}]

  defp check_donation!({parameter, result} = pair, parameters, results) do
    unless parameter in 0..(tuple_size(parameters) - 1)//1 and
             result in 0..(tuple_size(results) - 1)//1 and
             elem(parameters, parameter).typespec == elem(results, result).typespec do
      raise ArgumentError,
            "expected :donate to pair a parameter with a result of its typespec, got: #{inspect(pair)}"
    end
  end
end

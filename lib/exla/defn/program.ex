defmodule EXLA.Defn.Program do
  @moduledoc false
  # A traced function as StableHLO, with what it takes to call it.

  alias EXLA.{Captured, Compat, Marks, Pipeline, StableHLO, Tensors}
  alias EXLA.Defn.{Blocks, Callback, Effects, Lowering, Nans, Options, Plan}
  alias Nx.Defn.Composite

  @enforce_keys [:text]
  defstruct [
    :text,
    inputs: [],
    captured: [],
    private?: false,
    callbacks: %{},
    output: {},
    marks: %{}
  ]

  @typedoc """
  `inputs` are the indices of the arguments that it takes, after which it takes the `captured` data.
  It is `private?` if its text holds a tensor's data all the same. `output` holds templates.
  """
  @type t :: %__MODULE__{
          text: String.t() | nil,
          inputs: [non_neg_integer()],
          captured: [Captured.t()],
          private?: boolean(),
          callbacks: %{String.t() => Callback.t()},
          output: Nx.Container.t(),
          marks: %{pos_integer() => Marks.label()}
        }

  @spec build([Nx.Container.t()], function(), Options.t()) :: t()
  def build(vars, trace, options) do
    output = Effects.trace(fn -> trace.(vars) end)
    parameters = Composite.flatten_list(vars)
    results = Composite.flatten_list([output])
    plan = Plan.build(results, parameters, options.hooks, &Blocks.decomposition?(&1, options))

    used =
      for {parameter, index} <- Enum.with_index(parameters),
          index in plan.inputs,
          do: {parameter, index}

    {lazy, used} = Enum.split_with(used, &lazy?(elem(&1, 0), options))
    {used, inputs} = Enum.unzip(used)
    lazy = for {_parameter, index} <- lazy, do: {index, "input #{index}"}

    calls =
      plan.callbacks |> Enum.uniq_by(& &1.data.id) |> Enum.with_index(&{&1, "callback #{&2}"})

    {captured, positions} = captured(plan, options)

    lower = fn values ->
      {values, hidden} = Enum.split(values, length(used))
      hidden = List.to_tuple(hidden)

      inputs =
        Enum.into(lazy, Map.new(Enum.zip(inputs, values)), fn {index, name} ->
          {index, {:callback, name}}
        end)

      Lowering.run(
        plan,
        inputs,
        Map.new(calls, fn {node, name} -> {node.data.id, name} end),
        Map.new(positions, fn {id, position} -> {id, elem(hidden, position)} end),
        options
      )
    end

    callbacks =
      for({node, name} <- calls, do: {name, Callback.of(node, options.hooks)}) ++
        for({index, name} <- lazy, do: {name, {:input, index}}) ++
        if(options.debug_nans, do: [Nans.callback()], else: [])

    opts = [donate: donations(used, results)] ++ passes(options) ++ mesh(inputs, options)
    typespecs = Enum.map(used, &Tensors.typespec/1) ++ Enum.map(captured, & &1.typespec)
    {graph, print} = Pipeline.run(typespecs, lower, opts)
    {graph, marks} = if options.profile, do: Marks.insert(graph), else: {graph, %{}}

    %__MODULE__{
      text: print.(graph),
      marks: marks,
      inputs: inputs,
      captured: captured,
      private?:
        Enum.any?(plan.tensors, fn {node, can?} ->
          not (can? and positions[node.data.id] != nil)
        end),
      callbacks: Map.new(callbacks),
      output: Composite.traverse(output, &Tensors.template/1)
    }
  end

  @doc "The program of one operation of `EXLA.Ops`, which `lower` adds given the parameters."
  @spec single([EXLA.Typespec.t()], function(), Options.t()) :: t()
  def single(typespecs, lower, options),
    do: %__MODULE__{text: StableHLO.program(typespecs, lower, passes(options))}

  # The data to pass, and its position by the id of each node that holds it. A program that
  # is sharded, exported or kept in a file of its own keeps all its data in its text.
  defp captured(plan, %{mesh: nil, cache: cache, self_contained: false}) when is_boolean(cache) do
    nodes =
      for {%{data: %{id: id, args: [tensor]}} = node, true} <- plan.tensors do
        buffer = %{Tensors.binary_buffer(tensor) | typespec: Tensors.typespec(node)}
        {id, Captured.identity(buffer), buffer}
      end

    distinct = Enum.uniq_by(nodes, &elem(&1, 1))
    position = Map.new(Enum.with_index(distinct, &{elem(&1, 1), &2}))

    {Enum.map(distinct, &elem(&1, 2)),
     Map.new(nodes, fn {id, same, _} -> {id, position[same]} end)}
  end

  defp captured(_plan, _options), do: {[], %{}}

  defp passes(options),
    do: [
      target: options.target,
      disabled_passes: options.disabled_passes,
      observe: options.observe
    ]

  defp mesh(_inputs, %{mesh: nil}), do: []

  defp mesh(inputs, %{mesh: mesh, input_shardings: shardings}) do
    shardings = List.to_tuple(shardings)

    [
      mesh: mesh.shape,
      mesh_name: to_string(mesh.name || "mesh"),
      shardings: Enum.map(inputs, &elem(shardings, &1))
    ]
  end

  defp lazy?(parameter, options),
    do: options.lazy_transfers == :always and not Compat.donatable?(parameter)

  # Each donated parameter takes the first result of its typespec that is still free.
  defp donations(parameters, results) do
    free =
      results |> Enum.with_index() |> Enum.group_by(&Tensors.typespec(elem(&1, 0)), &elem(&1, 1))

    donated =
      for {tensor, index} <- Enum.with_index(parameters),
          Compat.donatable?(tensor),
          do: {Tensors.typespec(tensor), index}

    {pairs, _free} =
      Enum.map_reduce(donated, free, fn {typespec, index}, free ->
        case free do
          %{^typespec => [result | rest]} ->
            {{index, result}, %{free | typespec => rest}}

          %{} ->
            raise ArgumentError,
                  "a #{typespec} is donated, but there is no output with matching shape and type"
        end
      end)

    pairs
  end
end

defmodule EXLA.Defn.Program do
  @moduledoc false
  # A traced function as StableHLO, with what it takes to call it.

  alias EXLA.{Captured, Compat, Marks, Panels, Pipeline, Quantized, StableHLO, Tensors}
  alias EXLA.Defn.{Blocks, Callback, Effects, Layers, Lowering, Nans, Options, Paths, Plan}
  alias Nx.Defn.Composite

  @enforce_keys [:text]
  defstruct [
    :text,
    :id,
    :paths,
    inputs: [],
    matrices: [],
    returned: %{},
    captured: [],
    private?: false,
    callbacks: %{},
    output: {},
    marks: %{}
  ]

  @typedoc """
  `inputs` are the indices of the arguments that it takes, after which it takes the `captured` data.
  It is `private?` if its text holds a tensor's data all the same. `output` holds templates.
  `paths` are those of the arguments, as a binary so that the cache need not copy them for each call.
  `matrices` are the inputs that could be quantized. One that is, and is `returned` as it came, stays so.
  """
  @type t :: %__MODULE__{
          text: String.t() | nil,
          id: reference() | nil,
          paths: binary() | nil,
          inputs: [non_neg_integer()],
          matrices: [non_neg_integer()],
          returned: %{(result :: non_neg_integer()) => Panels.t()},
          captured: [Captured.t()],
          private?: boolean(),
          callbacks: %{String.t() => Callback.t()},
          output: Nx.Container.t(),
          marks: %{pos_integer() => Marks.label()}
        }

  @doc "Traces a function, and returns its result and the plan for that."
  @spec plan([Nx.Container.t()], function(), Options.t()) :: {Nx.Container.t(), Plan.t()}
  def plan(vars, trace, options) do
    output = Effects.trace(fn -> trace.(vars) end)
    [results, parameters] = Enum.map([[output], vars], &Composite.flatten_list/1)
    {output, Plan.build(results, parameters, options.hooks, &Blocks.decomposition?(&1, options))}
  end

  @spec build([Nx.Container.t()], function(), Options.t()) :: t()
  def build(vars, trace, options) do
    {output, %{results: results} = plan} = plan(vars, trace, options)
    parameters = Composite.flatten_list(vars)
    paths = Paths.of(vars)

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
    returned = returned(results, parameters, options)

    lower = fn values ->
      {values, hidden} = Enum.split(values, length(used))
      hidden = List.to_tuple(hidden)

      taken = Map.new(Enum.zip(inputs, values))

      widened =
        Map.merge(taken, options.quantized, fn _index, x, layout -> Panels.matrix(x, layout) end)

      given = %{
        inputs: Enum.into(lazy, widened, fn {index, name} -> {index, {:callback, name}} end),
        callbacks: Map.new(calls, fn {node, name} -> {node.data.id, name} end),
        values: Map.new(positions, fn {id, position} -> {id, elem(hidden, position)} end),
        layers: if(options.profile, do: Layers.of(plan, paths), else: %{})
      }

      plan
      |> Lowering.run(given, options)
      |> Enum.with_index(&(taken[returned[&2]] || &1))
    end

    callbacks =
      for({node, name} <- calls, do: {name, Callback.of(node, options.hooks)}) ++
        for({index, name} <- lazy, do: {name, {:input, index}}) ++
        if(options.debug_nans, do: [Nans.callback()], else: [])

    # The search for a NaN needs the arguments again.
    donations = donations(Enum.zip(used, inputs), results, returned, paths)
    donate = if options.debug_nans, do: [], else: donations
    opts = [donate: donate] ++ passes(options) ++ mesh(inputs, options)

    typespecs = Enum.zip_with(used, inputs, &typespec(&1, options.quantized[&2]))
    typespecs = typespecs ++ Enum.map(captured, & &1.typespec)
    {graph, print} = Pipeline.run(typespecs, lower, opts)
    {graph, marks} = if options.profile, do: Marks.insert(graph), else: {graph, %{}}

    %__MODULE__{
      text: print.(graph),
      marks: marks,
      id: make_ref(),
      paths: :erlang.term_to_binary(paths),
      inputs: inputs,
      matrices:
        for(
          {x, index} <- Enum.zip(used, inputs),
          Quantized.takes?(Tensors.typespec(x), options.target),
          do: index
        ),
      returned: Map.new(returned, fn {result, input} -> {result, options.quantized[input]} end),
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

  @doc "The indices of the arguments that it takes, or asks for while it runs."
  @spec used(t()) :: [non_neg_integer()]
  def used(program),
    do: program.inputs ++ for({_name, {:input, index}} <- program.callbacks, do: index)

  @doc "What a message calls the argument of this index."
  @spec name(t(), non_neg_integer()) :: String.t()
  def name(%{paths: nil}, index), do: Paths.name(%{}, index)
  def name(%{paths: paths}, index), do: Paths.name(:erlang.binary_to_term(paths), index)

  defp typespec(parameter, nil), do: Tensors.typespec(parameter)
  defp typespec(_parameter, layout), do: Panels.typespec(layout)

  # The quantized input that each result is, if it is one.
  defp returned(_results, _parameters, %{quantized: none}) when none == %{}, do: %{}

  defp returned(results, parameters, %{quantized: quantized}) do
    inputs =
      for {parameter, index} <- Enum.with_index(parameters),
          is_map_key(quantized, index),
          into: %{},
          do: {parameter.data.id, index}

    for {%{data: %{id: id}}, result} <- Enum.with_index(results),
        is_map_key(inputs, id),
        into: %{},
        do: {result, inputs[id]}
  end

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
  defp donations(parameters, results, returned, paths) do
    free =
      results
      |> Enum.with_index()
      |> Enum.reject(&is_map_key(returned, elem(&1, 1)))
      |> Enum.group_by(&Tensors.typespec(elem(&1, 0)), &elem(&1, 1))

    donated =
      for {{tensor, argument}, index} <- Enum.with_index(parameters),
          Compat.donatable?(tensor),
          do: {Tensors.typespec(tensor), argument, index}

    {pairs, _free} =
      Enum.map_reduce(donated, free, fn {typespec, argument, index}, free ->
        case free do
          %{^typespec => [result | rest]} ->
            {{index, result}, %{free | typespec => rest}}

          %{} ->
            raise ArgumentError,
                  "#{Paths.name(paths, argument)} is donated, but there is " <>
                    "no output with matching shape and type for its #{typespec}"
        end
      end)

    pairs
  end
end

defmodule EXLA.Fuzz.Draw.Scope do
  @moduledoc """
  The program that is being drawn. Like the state of `:rand`, it lives in the process.

  Its `:moves` are the functions that the program grows by. Each takes a variable, adds some
  steps, and returns the last one's variable. It may ask for anything: what the layer refuses is undone.
  """

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1, weighted: 1]

  alias EXLA.Fuzz.{Program, Tensor}
  alias EXLA.Fuzz.Draw.Data
  alias EXLA.Fuzz.Program.Var

  @doc "Draws a program. `constants` is the share of its inputs that are constants."
  def program(layer, [palette: _, constants: _, moves: _] = settings, fun) do
    state = %{layer: layer, steps: [], visible: [], next: 1, depth: 0, most: 0}
    Process.put(__MODULE__, Enum.into(settings, state))
    results = fun.()
    Program.prune(%Program{steps: Enum.reverse(get(:steps)), results: results})
  end

  @doc "Draws a function inside the program. A `:closed` one sees nothing from outside."
  def function(specs, kind, fun) do
    outer = Process.get(__MODULE__)
    parameters = Enum.map(specs, &variable/1)
    put(steps: [], depth: outer.depth + 1, visible: parameters ++ outer.visible)
    if kind == :closed, do: put(visible: parameters, constants: 1)
    inner = %Program{parameters: parameters, results: fun.(parameters)}
    inner = Program.prune(%{inner | steps: Enum.reverse(get(:steps))})
    Process.put(__MODULE__, %{outer | next: get(:next)})
    inner
  end

  def get(key), do: Map.fetch!(Process.get(__MODULE__), key)
  defp put(changes), do: Process.put(__MODULE__, Enum.into(changes, Process.get(__MODULE__)))

  @doc "The steps so far that are no inputs."
  def operations, do: length(Program.operations(%Program{steps: get(:steps)}))

  ## Steps

  def emit(op, args), do: hd(emit_all(op, args))

  def emit_all(op, args) do
    probe = for id <- 1..7, do: %Var{id: -id}
    infer = &get(:layer).infer(%Program{steps: [{&1, op, args}], results: &1}, Program.uses(args))

    case infer.(Enum.take(probe, result_count(op, args))) do
      {:ok, specs} ->
        ensure(Enum.all?(specs, &(fits?(&1) and Tensor.rank(&1) <= 5)))
        ensure(Enum.all?(Enum.flat_map(specs, &Tensor.dims/1), &(&1 >= 0)))
        add(specs, op, args)

      :error ->
        ensure(false)
    end
  end

  defp fits?(spec), do: not Tensor.big?(spec) or Tensor.count(spec) <= get(:most)

  @doc "Lets the steps that `fun` adds have big results, of up to so many elements."
  def allowing(most, fun) do
    put(most: most)
    tap(fun.(), fn _result -> put(most: 0) end)
  end

  defp result_count(op, args) when op in [:if, :while], do: length(List.last(args).results)
  defp result_count(op, _args) when op in [:top_k, :qr, :eigh, :split], do: 2
  defp result_count(op, _args) when op in [:lu, :svd], do: 3
  defp result_count(_op, _args), do: 1

  defp add(specs, op, args) do
    vars = Enum.map(specs, &variable/1)
    visible = Enum.filter(vars, &(Tensor.count(&1) > 0)) ++ get(:visible)
    put(steps: [{vars, op, args} | get(:steps)], visible: visible)
    vars
  end

  defp variable(%{type: type, shape: shape}) do
    put(next: get(:next) + 1)
    %Var{id: get(:next) - 1, type: type, shape: shape}
  end

  @doc "Gives up on the current move unless `condition` holds."
  def ensure(condition), do: condition || throw(:refused)

  @doc "Applies one of the moves to `x`. Returns `x` itself if none seems to take it."
  def grow(x, moves \\ get(:moves)) do
    Enum.find_value(1..12, x, fn _attempt ->
      before = Process.get(__MODULE__)

      try do
        tap(random(moves).(x), &ensure(Tensor.count(&1) > 0))
      catch
        :refused -> Process.put(__MODULE__, before) && nil
      end
    end)
  end

  def grow_by(x, count), do: Enum.reduce(1..count//1, x, fn _, x -> grow(x) end)

  ## Operands

  def input(%Tensor{} = tensor),
    do: hd(add([tensor], if(chance?(get(:constants)), do: :constant, else: :argument), [tensor]))

  def argument(%Tensor{} = tensor), do: hd(add([tensor], :argument, [tensor]))

  def fresh(spec), do: input(Data.tensor(spec, get(:palette)))

  def constant(value, type) do
    tensor = Data.tensor_of(%{type: type, shape: {}}, fn -> value end)
    hd(add([tensor], :constant, [tensor]))
  end

  @doc "A scalar, most often a constant."
  def scalar(type) do
    value = Data.notable(type, get(:palette))

    if chance?(0.75),
      do: constant(value, type),
      else: input(Data.tensor_of(%{type: type, shape: {}}, fn -> value end))
  end

  @doc "A value of exactly this type and shape: an earlier one, a regular one or a new one."
  def like(%{type: type, shape: shape} = spec) do
    earlier = Enum.filter(get(:visible), &({&1.type, &1.shape} == {type, shape}))

    case weighted([{5, :earlier}, {6, :fresh}, {2, :uniform}, {1, :iota}]) do
      :earlier when earlier != [] ->
        random(earlier)

      :uniform ->
        emit(:broadcast, [scalar(type), shape, [axes: []]])

      :iota when shape != {} ->
        emit(:iota, [shape, [axis: random([nil | Tensor.axes(spec)]), type: type]])

      _ ->
        fresh(spec)
    end
  end

  @doc "Mostly the type of `x`."
  def type_near(x), do: if(chance?(0.08), do: Data.type(:any), else: x.type)

  @doc "A second operand for an element-wise operation on `x`."
  def partner(x) do
    spec = %{x | type: type_near(x)}
    narrower = x |> Tensor.dims() |> Enum.drop(random(0..1)) |> Enum.map(&random([1, &1]))

    case weighted([{6, :scalar}, {5, :like}, {1, :itself}, {1, :narrower}, {3, :related}]) do
      :scalar -> scalar(spec.type)
      :like -> like(spec)
      :itself -> x
      :narrower -> fresh(%{spec | shape: List.to_tuple(narrower)})
      :related -> grow(like(spec))
    end
  end

  @doc "Some value that the program has already."
  def earlier, do: random(get(:visible))

  @doc "`x`, with the type and shape of `spec`."
  def conform(x, %{type: type, shape: shape} = spec) do
    {have, want} = {Tensor.count(x), Tensor.count(spec)}

    cond do
      x.type != type ->
        conform(emit(:as_type, [x, type]), spec)

      x.shape == shape ->
        x

      have == want ->
        emit(:reshape, [x, shape])

      x.shape == {} ->
        emit(:broadcast, [x, shape, [axes: []]])

      x.shape != {have} ->
        conform(emit(:reshape, [x, {have}]), spec)

      have > want ->
        conform(emit(:slice, [x, [random(0..(have - want))], [want], [strides: [1]]]), spec)

      true ->
        conform(emit(:pad, [x, scalar(type), [{0, want - have, 0}]]), spec)
    end
  end

  def axis(x), do: ensure(x.shape != {}) && random(Tensor.axes(x))

  def some_axes(x),
    do:
      ensure(x.shape != {}) &&
        Enum.sort(Enum.take_random(Tensor.axes(x), random(1..Tensor.rank(x))))
end

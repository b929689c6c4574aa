defmodule EXLA.Passes.Loops.ReplayedLoops do
  @moduledoc false
  # Nx takes a gradient back through a loop with a second loop, which for each step replays all
  # earlier ones. The time for that grows with the square of their number. This keeps what the
  # gradient needs of each step instead.
  #
  # While `done < left - 1`, the second loop advances its state. Then it pulls the gradient back
  # through the step that it has reached, and starts again with one step fewer `left`.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Pass}
  alias EXLA.Graph.{Loop, Operation, Region}
  alias EXLA.Pass.Reversal
  alias EXLA.Passes.Loops.ReplayedLoops.{Residuals, Sums, Twins}
  alias EXLA.StableHLO.Value

  @typedoc "A place in a loop's state, with its next value if the step replays, and if it pulls back."
  @type slot :: %{
          first: Value.t(),
          before: Value.t(),
          replayed: Value.t(),
          pulled: Value.t(),
          result: Value.t()
        }

  @impl true
  def run(graph, target) do
    case Pass.rewrite_each(graph, [:while], __MODULE__, &rewrite(&1, &2, target)) do
      ^graph -> graph
      linear -> linear |> Twins.merge(graph.next_id) |> run(target)
    end
  end

  # A loop whose regions have just changed is not in the graph's index, and waits for the next round.
  @impl true
  def rewrite(%{results: [result | _], regions: [condition, _body]} = loop, graph, target) do
    with %{name: :compare, operands: [counter, zero], attributes: [comparison_direction: :gt]} <-
           Graph.producer(graph, hd(condition.results)),
         index when index != nil <- Enum.find_index(condition.parameters, &(&1 == counter)),
         true <- Graph.zeros?(graph, zero) and Graph.producer(graph, result) == loop,
         {replays, slots, body} <- slots(loop, graph),
         {left, slots} = List.pop_at(slots, index),
         {[done], slots} <- Enum.split_with(slots, &counts?(&1, left, replays, graph)),
         {state, gradient} = Enum.split_with(slots, &Graph.same?(graph, &1.pulled, &1.first)),
         true <- Enum.all?(gradient, &(&1.replayed == &1.before)),
         true <- Enum.all?([left, done | state], &(Graph.users(graph, &1.result) == [])),
         true <- apart?(body, state, gradient, [left, done]) and not Operation.effects?(loop) do
      steps = Loop.count(graph, left.first) || left.first
      pulled = reverse(body, steps, state, gradient, graph, target)
      Map.new(Enum.zip(field(gradient, :result), pulled))
    else
      _other -> nil
    end
  end

  # The one truth that chooses all of the next state, the slots, and the body without those choices.
  defp slots(%{regions: [_condition, body]} = loop, graph) do
    choices = Enum.zip_with(body.parameters, body.results, &choice(graph, &1, &2))

    with true <- Enum.all?(choices),
         selects = Enum.map(choices, &elem(&1, 0)),
         [replays] <- Enum.uniq(Enum.map(selects, &unspread(graph, hd(&1.operands)))) do
      slots = Enum.zip_with([loop.operands, body.parameters, choices, loop.results], &slot/1)

      pulled =
        for {%{results: [x], operands: [_, _, y]}, _, next} <- choices,
            next != y,
            into: %{},
            do: {x.id, y}

      {replays, slots, Pass.replace_in(body, pulled)}
    end
  end

  # Nx keeps gradients in f32 also in a loop of f64, and widens them for the choice.
  defp choice(graph, before, next) do
    case Graph.producer(graph, next) do
      %{name: :select, operands: [_replays, replayed, pulled]} = select ->
        {select, replayed, pulled}

      %{name: :convert, operands: [%{typespec: %{type: {:f, 64}}} = wide]} ->
        with %{name: :select, operands: [_replays, widened, _pulled]} = select <-
               Graph.producer(graph, wide),
             %{name: :convert, operands: [^before]} <- Graph.producer(graph, widened),
             {{:f, 32}, [_only]} <- {Value.type(before), Graph.users(graph, wide)},
             do: {select, before, next},
             else: (_other -> nil)

      _other ->
        nil
    end
  end

  defp slot([first, before, {_select, replayed, pulled}, result]),
    do: %{first: first, before: before, replayed: replayed, pulled: pulled, result: result}

  defp unspread(graph, value) do
    case Graph.producer(graph, value) do
      %{name: :broadcast_in_dim, operands: [x]} -> unspread(graph, x)
      _other -> value
    end
  end

  defp counts?(%{before: before} = done, left, replays, graph) do
    case Graph.producer(graph, replays) do
      %{name: :compare, operands: [^before, last], attributes: [comparison_direction: :lt]} ->
        Enum.all?([last, left.pulled], &(Loop.increment(graph, left.before, &1) == -1)) and
          left.replayed == left.before and Loop.increment(graph, before, done.replayed) == 1 and
          Enum.all?([done.first, done.pulled], &Graph.zeros?(graph, &1))

      _other ->
        false
    end
  end

  # A step must not depend on the gradient, and neither of them on the counters.
  defp apart?(body, state, gradient, counters) do
    reads? = fn results, slots ->
      read = Region.inputs(Graph.part(body, body.parameters, results))
      Enum.any?(slots, &(&1.before in read))
    end

    not reads?.(field(state, :replayed), gradient ++ counters) and
      not reads?.(field(gradient, :pulled), counters)
  end

  defp reverse(_body, 0, _state, gradient, _graph, _target), do: field(gradient, :first)

  defp reverse(body, steps, state, gradient, graph, target) do
    # What a step hands on unchanged, as it does weights, is the outer value.
    {fixed, state} = Enum.split_with(state, &(&1.replayed == &1.before))
    outer = Map.new(fixed, &{&1.before.id, &1.first})
    [before, gradients] = [field(state, :before), field(gradient, :before)]
    results = field(state, :replayed) ++ field(gradient, :pulled)
    body = Pass.replace_in(%{body | results: results}, outer)
    {next, pulled} = Enum.split(body.results, length(state))

    backward = Graph.part(body, before ++ gradients, pulled)
    sums = Sums.plan(backward, gradient, is_integer(steps), graph, target)
    kept = Residuals.choose(Graph.part(body, before ++ gradients, Sums.reads(sums)), gradients)
    deferred = Sums.factors(sums) -- kept
    forward = Graph.part(body, before, next ++ kept)
    backward = Graph.part(body, kept ++ gradients, Sums.reads(sums))

    loop = %Reversal{
      step: &Enum.split(Pass.inline(forward, &1), length(state)),
      residuals: Enum.map(kept, & &1.typespec),
      pull_back: fn residuals, so_far ->
        read = Map.new(Enum.zip(backward.results, Pass.inline(backward, residuals ++ so_far)))
        {Sums.add_step(sums, so_far, read), Enum.map(deferred, &read[&1])}
      end,
      deferred: Enum.map(deferred, & &1.typespec),
      finish: &Sums.add_later(sums, &3, Map.new(Enum.zip(kept ++ deferred, &1 ++ &2)))
    }

    Reversal.pull_back(loop, steps, field(state, :first), field(gradient, :first), target)
  end

  defp field(slots, name), do: Enum.map(slots, & &1[name])
end

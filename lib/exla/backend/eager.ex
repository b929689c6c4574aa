defmodule EXLA.Backend.Eager do
  @moduledoc false
  # Runs one operation: directly if it is small, and otherwise as a program that is compiled once.

  alias EXLA.{Cache, DeviceBuffer, Direct, Executable, Ops, Placement, Typespec}
  alias EXLA.Backend.Arguments
  alias EXLA.Client.Plugin
  alias EXLA.Defn.{Compiler, Nodes, Options, Program, Runner, TimedRun, Tracer}
  alias EXLA.Profile.Recorder
  alias Nx.Tensor, as: T

  # XLA's time to compile a join grows faster than the number of its operands.
  @most_joined 64

  @doc """
  Runs an operation of `EXLA.Ops`, whose arguments hold buffers of that place.
  A compilation is reported as that of the function of this name in `backend`.
  """
  @spec run({backend :: module(), atom()}, Typespec.t(), Arguments.t(), Placement.t()) ::
          DeviceBuffer.t()
  def run({_backend, name} = operation, out, args, place),
    do: direct(name, out, args, place) || compiled(operation, out, args, place)

  @doc "The result of an operation, if it is to be had without compiling."
  @spec direct(atom(), Typespec.t(), Arguments.t(), Placement.t()) :: DeviceBuffer.t() | nil
  def direct(name, out, args, {client, _device_id} = place) do
    cond do
      not Direct.enabled?(client) ->
        nil

      Recorder.on?() ->
        profile(name, out, args, "direct", fn -> Direct.run(name, out, args, place) end)

      true ->
        Direct.run(name, out, args, place)
    end
  end

  defp profile(name, out, args, kernel, run) do
    operands = Enum.map(elem(Arguments.split(args), 1), & &1.typespec)
    TimedRun.eager(%{name: name, operands: operands, results: [out], kernel: kernel}, run)
  end

  defp compiled({backend, name} = operation, out, [parts, axis], place)
       when name in [:concatenate, :stack] and length(parts) > @most_joined do
    groups =
      for group <- Enum.chunk_every(parts, @most_joined) do
        sizes =
          for part <- group, do: if(name == :stack, do: 1, else: elem(part.typespec.shape, axis))

        joined = %{out | shape: put_elem(out.shape, axis, Enum.sum(sizes))}
        compiled(operation, joined, [group, axis], place)
      end

    compiled({backend, :concatenate}, out, [groups, axis], place)
  end

  defp compiled({_backend, name} = operation, out, args, {client, device_id}) do
    {pattern, inputs} = name |> Arguments.for_program(out, args, client) |> Arguments.split()

    # It is kept without its client, which would be copied out of the cache each time.
    compile = fn ->
      %{compile(operation, out, pattern, inputs, {client, device_id}) | client: nil}
    end

    setup =
      {client.ref, Plugin.model(client.plugin, device_id),
       Executable.Options.disabled_passes!(nil)}

    key = {name, setup, out.type, out.shape, pattern}
    {_status, executable} = Cache.fetch(key, compile, &Executable.footprint/1)

    executable = %{executable | client: client}

    [[buffer]] =
      if Recorder.on?() do
        run = fn ->
          Executable.await(Executable.run_async(executable, [inputs], device_id: device_id))
        end

        profile(name, out, args, "eager", run)
      else
        Executable.run(executable, [inputs], device_id: device_id)
      end

    buffer
  end

  @doc "Runs an operation that holds a function, and so has to be traced the first time. It is given by its name or its block."
  @spec trace(atom() | struct(), ([T.t()] -> Nx.Container.t()), [T.t()], [Executable.input()]) ::
          Runner.result()
  def trace(operation, fun, templates, operands) do
    {client, device_id} = Placement.choose(operands)
    options = Options.defaults!(client, device_id)

    build = fn _key, vars, trace, _opts ->
      # The tuple is ours, so a path into it would mean nothing to the caller.
      Compiler.build(fun, options, fn -> %{Program.build(vars, trace, options) | paths: nil} end)
    end

    {_status, compiled} =
      Compiler.fetch_closure(fun, {:eager, templates}, options, fn ->
        Tracer.with_trace(&fun.(Tuple.to_list(&1)), [List.to_tuple(templates)], [], build)
      end)

    arguments = Enum.map(operands, &fn -> &1 end)

    if Recorder.on?() do
      name = if is_atom(operation), do: operation, else: Nodes.block_name(operation)
      label = %{name: name, operands: Enum.map(operands, & &1.typespec), kernel: "eager"}
      TimedRun.whole(compiled, label, &Runner.run(compiled, arguments, options, &1))
    else
      Runner.run(compiled, arguments, options)
    end
  end

  defp compile({backend, name}, out, pattern, inputs, {client, device_id}) do
    options = Options.defaults!(client, device_id)
    typespecs = Enum.map(inputs, & &1.typespec)
    lower = &Ops.lower(name, out, Arguments.join(pattern, &1))
    key = Function.capture(backend, name, length(pattern) + 1)

    {_program, executable} =
      Compiler.build(key, options, fn -> Program.single(typespecs, lower, options) end)

    executable
  end
end

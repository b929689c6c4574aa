defmodule EXLA.Executable.Callbacks do
  @moduledoc false
  # The two processes of a run that has callbacks. The server calls the functions. The guard ends the
  # server when the run is over, which it cannot see for itself from inside a function that is stuck.
  #
  # Neither is linked to the caller. If the server dies, the reply that it holds is
  # collected unanswered, and that fails the run.

  alias EXLA.{BinaryBuffer, DeviceBuffer, Memory, NIF, Typespec}
  alias EXLA.Executable.CallbackDepth

  @type t :: {server :: pid(), guard :: pid()}
  @typep wait :: :first | :asleep | (spinning_until :: integer())

  # An idle server exits normally, which spares what its functions have linked to it.
  @grace 50
  # Microseconds.
  @spin 30

  @spec start(Enumerable.t(), reference()) :: t() | nil
  def start(none, _tag) when none in [[], %{}], do: nil

  def start(callbacks, tag)
      when is_list(callbacks) or (is_map(callbacks) and not is_struct(callbacks)) do
    functions = Map.new(callbacks, &named!/1)
    owner = self()
    depth = CallbackDepth.current() + 1
    callers = [owner | Process.get(:"$callers", [])]

    server =
      spawn(fn ->
        Process.put(:"$callers", callers)
        CallbackDepth.put(self(), depth)
        serve(functions, tag, Process.monitor(owner), :first)
      end)

    {server, spawn(fn -> guard(server, owner, tag) end)}
  end

  def start(other, _tag), do: refuse(other)

  defp named!({name, fun})
       when (is_atom(name) or is_binary(name)) and (is_function(fun, 1) or is_function(fun, 2)),
       do: {to_string(name), fun}

  defp named!(other), do: refuse(other)

  @spec refuse(term()) :: no_return()
  defp refuse(found) do
    raise ArgumentError,
          "expected :callbacks to pair names with functions of arity 1 or 2, got: #{inspect(found)}"
  end

  @doc "For a run that did not start."
  @spec stop(t() | nil, reference()) :: :ok
  def stop(nil, _tag), do: :ok

  def stop({_server, guard} = processes, tag) do
    send(guard, {tag, :done})
    join(processes)
  end

  @spec join(t() | nil) :: :ok
  def join(nil), do: :ok

  def join({_server, guard}) do
    monitor = Process.monitor(guard)
    receive do: ({:DOWN, ^monitor, _, _, _} -> :ok)
  end

  defp guard(server, owner, tag) do
    [owner_down, server_down] = Enum.map([owner, server], &Process.monitor/1)

    receive do
      {^tag, :done} -> send(server, {tag, :done})
      {:DOWN, ^owner_down, _, _, _} -> :ok
    end

    receive do
      {:DOWN, ^server_down, _, _, _} -> :ok
    after
      @grace ->
        Process.exit(server, :kill)
        receive do: ({:DOWN, ^server_down, _, _, _} -> :ok)
    end

    CallbackDepth.forget(server)
  end

  defp serve(functions, tag, owner_down, wait) do
    receive do
      {^tag, :callback, reply, name, device_id, operands, results?} ->
        Memory.charge(Enum.sum(for {_shape, data} <- operands, do: byte_size(data)))
        answer(reply, functions, name, [Enum.map(operands, &buffer/1), device_id], results?)
        serve(functions, tag, owner_down, after_answer(wait))

      {^tag, :done} ->
        :ok

      {:DOWN, ^owner_down, _, _, _} ->
        :ok
    after
      if(is_atom(wait), do: :infinity, else: 0) ->
        serve(functions, tag, owner_down, if(now() < wait, do: wait, else: :asleep))
    end
  end

  # A second callback suggests a loop, whose next comes sooner than a scheduler wakes up. The VM's
  # own busy wait does not help, since the scheduler that polls the ports skips it.
  @spec after_answer(wait()) :: :asleep | integer()
  defp after_answer(:first), do: :asleep

  defp after_answer(_wait),
    do: if(System.schedulers_online() > 1, do: now() + @spin, else: :asleep)

  defp now, do: System.monotonic_time(:microsecond)

  defp answer(reply, functions, name, [operands, _device_id] = arguments, results?) do
    results =
      case functions do
        %{^name => fun} when is_function(fun, 1) -> fun.(operands)
        %{^name => fun} -> apply(fun, arguments)
        %{} -> raise ArgumentError, "the run was given no callback named #{inspect(name)}"
      end

    NIF.callback_reply(reply, if(results?, do: Enum.map(List.wrap(results), &value!/1), else: []))
  catch
    kind, reason -> NIF.callback_fail(reply, Exception.format(kind, reason, __STACKTRACE__))
  end

  defp buffer({{type, shape}, data}),
    do: %BinaryBuffer{data: data, typespec: %Typespec{type: type, shape: shape}}

  defp value!(%BinaryBuffer{data: data, typespec: typespec}),
    do: {typespec, BinaryBuffer.to_bytes!(data, typespec)}

  defp value!(%DeviceBuffer{typespec: typespec} = buffer),
    do: value!(%BinaryBuffer{data: DeviceBuffer.read(buffer), typespec: typespec})

  defp value!(other),
    do: raise(ArgumentError, "expected a callback to return buffers, got: #{inspect(other)}")
end

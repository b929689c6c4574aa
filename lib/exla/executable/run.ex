defmodule EXLA.Executable.Run do
  @moduledoc """
  A run that `EXLA.Executable.run_async/3` has started.

  Its `:owner` receives `{ref, :done}` when it is over. The other fields are private.
  """

  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Memory, NIF, Telemetry, Typespec}
  alias EXLA.Executable.{CallbackDepth, Callbacks}

  @enforce_keys [:ref, :owner, :handle, :executable, :first_device, :callbacks, :timer]
  @derive {Inspect, only: [:ref, :owner]}
  defstruct @enforce_keys

  @type t :: %__MODULE__{
          ref: reference(),
          owner: pid(),
          handle: reference(),
          executable: executable(),
          first_device: Client.device_id(),
          callbacks: Callbacks.t() | nil,
          timer: Telemetry.timer()
        }

  @typedoc "What a run needs to know of its executable."
  @type executable :: %{
          :ref => reference(),
          :client => Client.t(),
          :device_id => Client.device_id() | -1,
          :num_replicas => pos_integer(),
          :num_partitions => pos_integer(),
          :output_typespecs => [Typespec.t()],
          :name => String.t(),
          :output_bytes => non_neg_integer(),
          optional(atom()) => term()
        }
  @typep input :: DeviceBuffer.t() | BinaryBuffer.t()

  # With more buffers than this, handling them could hold a normal scheduler for a millisecond.
  @wide 500

  @doc false
  @spec run(executable(), [[input()]], keyword()) :: [[DeviceBuffer.t()]]
  def run(%{client: client} = executable, inputs, opts) do
    first_device = first_device!(executable, opts)
    arguments = arguments!(inputs)
    Memory.make_room(executable.output_bytes)
    timer = timer()

    Memory.retrying(client, fn -> needs(executable) end, fn ->
      if outputs = without_waiting(executable, first_device, arguments) do
        buffers(outputs, executable, first_device, timer)
      else
        # Made here, so that `receive` skips the messages that came before.
        ref = make_ref()
        run = start(executable, first_device, arguments, opts, ref, timer)
        receive do: ({^ref, :done} -> collect(run))
      end
    end)
  end

  defp without_waiting(%{client: %{async: true}, ref: ref} = executable, device_id, arguments) do
    with slow when slow in [nil, :finite] <- NIF.run_inline(ref, device_id, arguments) do
      wide? = wide?(arguments) or output_count(executable) > @wide
      promise = if wide?, do: &NIF.run_promise_wide/3, else: &NIF.run_promise/3
      tag = make_ref()

      with {outputs, admitted?} <- promise.(ref, arguments, {device_id, tag, name(executable)}) do
        unless admitted?, do: receive(do: ({^tag, :admitted} -> :ok))
        outputs
      end
    end
  end

  # One dirty scheduler is left to the VM, which collects large heaps on them.
  defp without_waiting(%{ref: ref}, device_id, arguments) do
    with :finite <- NIF.run_inline(ref, device_id, arguments) do
      spare = :erlang.system_info(:dirty_cpu_schedulers_online) - 1
      if spare > 0, do: NIF.run_dirty(ref, device_id, arguments, spare)
    end
  end

  defp name(%{name: name}) when is_binary(name) do
    count = Process.get(__MODULE__, 0) + 1
    Process.put(__MODULE__, count)
    "run #{count} of #PID#{:erlang.pid_to_list(self())}, which was of #{name},"
  end

  defp wide?(arguments), do: Enum.sum(Enum.map(arguments, &length/1)) > @wide

  @doc false
  @spec start(executable(), [[input()]], keyword()) :: t()
  def start(executable, inputs, opts),
    do:
      start(
        executable,
        first_device!(executable, opts),
        arguments!(inputs),
        opts,
        make_ref(),
        timer()
      )

  defp start(executable, first_device, arguments, opts, ref, timer) do
    callbacks = Callbacks.start(Keyword.get(opts, :callbacks, []), ref)

    start =
      if wide?(arguments),
        do: &NIF.run_start_wide/3,
        else: &NIF.run_start/3

    {handle, admitted?} =
      try do
        start.(executable.ref, arguments, {first_device, ref, CallbackDepth.current(), callbacks})
      rescue
        error ->
          Callbacks.stop(callbacks, ref)
          reraise error, __STACKTRACE__
      end

    unless admitted?, do: receive(do: ({^ref, :admitted} -> :ok))

    %__MODULE__{
      ref: ref,
      owner: self(),
      handle: handle,
      executable: executable,
      first_device: first_device,
      callbacks: callbacks,
      timer: timer
    }
  end

  @doc false
  @spec await(t(), timeout()) :: [[DeviceBuffer.t()]]
  def await(%__MODULE__{owner: owner}, _timeout) when owner != self() do
    raise ArgumentError, "a run must be awaited by the process that started it, #{inspect(owner)}"
  end

  def await(%__MODULE__{ref: ref} = run, timeout)
      when timeout == :infinity or timeout in 0..0xFFFF_FFFF do
    # The caller may have received the message itself.
    finished? = NIF.run_finished?(run.handle)

    receive do
      {^ref, :done} -> :ok
    after
      if(finished?, do: 0, else: timeout) ->
        unless finished?, do: raise("the run did not finish within #{timeout} ms")
    end

    Memory.explaining(run.executable.client, fn -> needs(run.executable) end, fn ->
      collect(run)
    end)
  end

  def await(%__MODULE__{}, timeout),
    do:
      raise(
        ArgumentError,
        "expected a timeout in milliseconds or :infinity, got: #{inspect(timeout)}"
      )

  @doc false
  @spec cancel(t()) :: :ok
  def cancel(%__MODULE__{handle: handle}), do: NIF.run_cancel(handle)

  @doc false
  @spec queued_microseconds(t()) :: non_neg_integer()
  def queued_microseconds(%__MODULE__{handle: handle}), do: NIF.run_queued_microseconds(handle)

  # How often each mark of a profile was passed and its nanoseconds in all, and when the first were.
  @doc false
  @spec timeline(t()) :: {[{integer(), {integer(), integer()}}], [{integer(), integer()}]}
  def timeline(%__MODULE__{handle: handle}), do: NIF.run_timeline(handle)

  defp collect(%{executable: executable} = run) do
    count = output_count(executable)

    collect = if count > @wide, do: &NIF.run_collect_wide/1, else: &NIF.run_collect/1

    outputs = collect.(run.handle)
    Callbacks.join(run.callbacks)
    buffers(outputs, executable, run.first_device, run.timer)
  end

  defp needs(%{ref: ref, output_bytes: outputs}) do
    outputs + Map.fetch!(Map.new(NIF.executable_memory_analysis(ref)), "temporaries")
  rescue
    # Memory may be too short for the analysis too.
    RuntimeError -> outputs
  end

  defp output_count(%{
         output_typespecs: typespecs,
         num_replicas: replicas,
         num_partitions: partitions
       })
       when length(typespecs) * replicas * partitions >= 0,
       do: length(typespecs) * replicas * partitions

  defp timer, do: Telemetry.start([:exla, :run])

  defp buffers(outputs, executable, first_device, timer) when is_integer(first_device) do
    %{client: client, output_typespecs: typespecs, output_bytes: bytes} = executable

    if timer do
      metadata = %{client: client.name, device_id: first_device, executable: executable}
      Telemetry.stop(timer, %{}, metadata)
    end

    Memory.charge(bytes)
    by_device(outputs, typespecs, client, first_device)
  end

  defp by_device([refs | rest], typespecs, client, id),
    do: [wrap(refs, typespecs, client, id) | by_device(rest, typespecs, client, id + 1)]

  defp by_device([], _typespecs, _client, _id), do: []

  defp wrap([ref | refs], [typespec | typespecs], client, id),
    do: [DeviceBuffer.from_ref(ref, client, id, typespec) | wrap(refs, typespecs, client, id)]

  defp wrap([], [], _client, _id), do: []

  defp first_device!(%{device_id: own, client: %Client{} = client}, opts) do
    case Keyword.get(opts, :device_id, own) do
      ^own ->
        max(own, 0)

      _other when own == -1 ->
        raise ArgumentError, "a program on several devices takes no :device_id"

      other ->
        Client.check_device!(client, other)
    end
  end

  defp arguments!([list | rest]) when is_list(list),
    do: [of_device!(list) | arguments!(rest)]

  defp arguments!([]), do: []

  defp arguments!(other) do
    raise ArgumentError, "expected one list of buffers for each device, got: #{inspect(other)}"
  end

  defp of_device!([input | rest]), do: [argument!(input) | of_device!(rest)]
  defp of_device!([]), do: []

  defp argument!(%DeviceBuffer{} = buffer), do: DeviceBuffer.local_ref!(buffer)

  defp argument!(%BinaryBuffer{data: data, typespec: typespec}),
    do: {typespec, BinaryBuffer.to_bytes!(data, typespec)}

  defp argument!(other) do
    raise ArgumentError,
          "expected an EXLA.DeviceBuffer or EXLA.BinaryBuffer, got: #{inspect(other)}"
  end
end

defmodule Bench.Jax do
  @moduledoc "Drives jax_side.py. JAX is installed with pip on first use."

  alias EXLA.{BinaryBuffer, DeviceBuffer, Executable}

  @doc "Starts Python, in a process that passes requests on."
  @spec start() :: pid()
  def start do
    python = python()
    script = Path.join(__DIR__, "jax_side.py")
    open = fn -> Port.open({:spawn_executable, python}, [:binary, packet: 4, args: [script]]) end
    {:ok, jax} = Agent.start_link(open)
    IO.puts("JAX #{request(jax, ["version"])}, #{System.schedulers_online()} cores\n")
    jax
  end

  @doc """
  Sets up one of the functions of workloads.py with the data of `inputs`, checks that it
  returns what we did, and returns the side that times it.
  """
  @spec side(pid(), String.t(), [Executable.input()], [DeviceBuffer.t()], map()) ::
          Bench.Table.side()
  def side(jax, workload, inputs, outputs, options \\ %{}) do
    case request(jax, [
           "prepare",
           workload,
           Enum.map(inputs, &encode/1),
           Enum.map(outputs, &encode/1),
           options
         ]) do
      "ok" -> &request(jax, ["time", &1])
      difference -> raise "#{workload}: the results differ\n#{difference}"
    end
  end

  defp encode(%DeviceBuffer{} = buffer),
    do: encode(BinaryBuffer.from_binary(DeviceBuffer.read(buffer), buffer.typespec))

  defp encode(%BinaryBuffer{typespec: %{type: {kind, bits}, shape: shape}, data: data}) do
    dtype = "#{%{f: "f", s: "i", u: "u"}[kind]}#{div(bits, 8)}"
    [dtype, Tuple.to_list(shape), Base.encode64(data)]
  end

  defp request(jax, message) do
    exchange = fn port ->
      Port.command(port, :json.encode(message))
      monitor = Port.monitor(port)

      receive do
        {^port, {:data, reply}} -> Port.demonitor(monitor, [:flush]) && :json.decode(reply)
        {:DOWN, ^monitor, _, _, _} -> raise "Python has exited"
      end
    end

    Agent.get(jax, exchange, :infinity)
  end

  defp python do
    environment =
      Path.join(System.get_env("XLA_CACHE_DIR") || :filename.basedir(:user_cache, "exla"), "jax")

    python = Path.join(environment, "bin/python")
    unless File.exists?(python), do: {_, 0} = System.cmd("python3", ["-m", "venv", environment])
    {_, 0} = System.cmd(python, ~w(-m pip install --quiet --upgrade jax))
    python
  end
end

Code.require_file("peer.exs", __DIR__)

defmodule Bench.Jax do
  @moduledoc "Drives jax_side.py. JAX is installed with pip on first use."

  import Bench.Peer, only: [request: 2]

  alias Bench.Peer
  alias EXLA.{BinaryBuffer, DeviceBuffer, Executable}

  @doc "Starts Python, in a process that passes requests on."
  @spec start() :: pid()
  def start do
    jax = Peer.start(python(), "jax_side.py")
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

  defp encode(%BinaryBuffer{typespec: typespec, data: data}),
    do: Peer.array(typespec.type, typespec.shape, data)

  defp python do
    environment = Peer.cache("jax")
    python = Path.join(environment, "bin/python")
    unless File.exists?(python), do: {_, 0} = System.cmd("python3", ["-m", "venv", environment])
    {_, 0} = System.cmd(python, ~w(-m pip install --quiet --upgrade jax))
    python
  end
end

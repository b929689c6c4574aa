defmodule Bench.Peer do
  @moduledoc "A Python script of this folder that answers requests, by way of peer.py."

  # OpenVINO and NNCF report their use to Intel unless the first is set. The others slow NumPy.
  @env [{~c"CI", ~c"true"}, {~c"OPENBLAS_CORETYPE", false}, {~c"OPENBLAS_L2_SIZE", false}]

  @doc "Starts the script, in a process that passes requests on. Both end with the caller."
  @spec start(Path.t(), String.t()) :: pid()
  def start(python, script) do
    options = [:binary, packet: 4, args: ["-B", Path.join(__DIR__, script)], env: @env]

    open = fn ->
      # Otherwise it would outlive a caller that ends normally.
      Process.flag(:trap_exit, true)
      Port.open({:spawn_executable, python}, options)
    end

    {:ok, peer} = Agent.start_link(open)
    peer
  end

  @doc "Calls a method of the script's session: `message` is its name and its arguments."
  @spec request(pid(), list()) :: term()
  def request(peer, message) do
    exchange = fn port ->
      Port.command(port, :json.encode(message))
      monitor = Port.monitor(port)

      receive do
        {^port, {:data, reply}} -> Port.demonitor(monitor, [:flush]) && :json.decode(reply)
        {:DOWN, ^monitor, _, _, _} -> raise "Python has exited"
      end
    end

    Agent.get(peer, exchange, :infinity)
  end

  @doc "What `decode` of peer.py makes an array of."
  @spec array({:f | :s | :u, pos_integer()}, tuple(), binary()) :: list()
  def array(type, shape, data), do: [dtype(type), Tuple.to_list(shape), Base.encode64(data)]

  @doc "NumPy's name for a type."
  @spec dtype({:f | :s | :u | :c, pos_integer()}) :: String.t()
  def dtype({kind, bits}), do: "#{if kind == :s, do: :i, else: kind}#{div(bits, 8)}"

  @doc "A path in the cache directory."
  @spec cache(Path.t()) :: Path.t()
  def cache(name), do: Path.join(EXLA.Files.cache_root(), name)
end

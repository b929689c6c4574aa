defmodule EXLA.Test.Cluster do
  @moduledoc """
  Connected nodes on loopback. Each has an address of its own and all have one port, so no
  epmd is needed. The tests' own VM stays out of the cluster, and drives them through pipes.
  """

  def start(count) do
    {:ok, socket} = :gen_tcp.listen(0, ip: {127, 0, 0, 1})
    {:ok, port} = :inet.port(socket)
    :gen_tcp.close(socket)
    cookie = Base.encode32(File.open!("/dev/urandom", &IO.binread(&1, 15)))
    nodes = for index <- 1..count, do: start_node(index, port, cookie)
    for %{name: name} <- tl(nodes), do: true = :peer.call(hd(nodes).peer, Node, :connect, [name])
    nodes
  end

  defp start_node(index, port, cookie) do
    flags =
      ~w(-start_epmd false -erl_epmd_port #{port} -setcookie #{cookie} +sbwt none) ++
        ~w(-kernel inet_dist_use_interface {127,0,0,#{index}}) ++
        ["-pa", "#{:code.lib_dir(:elixir)}/ebin", "#{:code.lib_dir(:logger)}/ebin"] ++
        EXLA.Case.code_path_flags()

    {:ok, peer, name} =
      :peer.start_link(%{
        name: :exla,
        host: ~c"127.0.0.#{index}",
        longnames: true,
        connection: :standard_io,
        wait_boot: 60_000,
        args: Enum.map(flags, &String.to_charlist/1)
      })

    Process.unlink(peer)
    ExUnit.Callbacks.on_exit(fn -> Process.alive?(peer) && :peer.stop(peer) end)
    :peer.call(peer, :application, :set_env, [:exla, :disk_cache, false])
    {:ok, _started} = :peer.call(peer, :application, :ensure_all_started, [:exla], 60_000)
    %{peer: peer, name: name, os_pid: :peer.call(peer, System, :pid, [])}
  end

  @doc "Evaluates the block on a node, with the caller's variables."
  defmacro on(node, do: block) do
    quote do
      environment = Macro.Env.prune_compile_info(__ENV__)

      arguments = [
        unquote(Macro.escape(block)),
        binding(),
        %{environment | module: nil, function: nil}
      ]

      :peer.call(unquote(node).peer, EXLA.Test.Cluster, :evaluate, arguments, :infinity)
    end
  end

  def evaluate(block, binding, environment),
    do: elem(Code.eval_quoted(block, binding, environment), 0)

  @doc "Keeps a term alive on its node."
  def kept(term), do: tap(term, &:persistent_term.put(make_ref(), &1))

  def signal(node, name), do: {_, 0} = System.cmd("sh", ["-c", "kill -#{name} #{node.os_pid}"])
end

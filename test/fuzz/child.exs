defmodule EXLA.Fuzz.Child do
  @moduledoc """
  Another VM, in which programs run, so that an abort or a hang is only a finding.
  It is started on first use, and again after it has ended.
  """

  alias EXLA.Fuzz.Check

  @enforce_keys [:config, :timeout]
  defstruct [:config, :timeout, :peer, :os_pid, :log]

  @doc "Applies the function in the child. Its end, a timeout and any output of XLA's are findings."
  def call(%{peer: nil} = child, function, args), do: call(start(child), function, args)

  def call(child, {module, name}, args) do
    result = :peer.call(child.peer, module, name, args, child.timeout)

    case {result, output(child)} do
      {{:same, _counts}, text} when text != "" -> {finding(:noise, text), child}
      _quiet -> {result, child}
    end
  catch
    :exit, {:timeout, _call} ->
      System.cmd("sh", ["-c", "kill -KILL #{child.os_pid}"])
      {{:finding, :hang, nil, "no answer in #{child.timeout} ms"}, stop(child)}

    :exit, _reason ->
      {finding(:abort, output(child)), stop(child)}
  end

  # The cause is the line of XLA's source that spoke, if any did.
  defp finding(kind, text) do
    lines =
      text |> String.split("\n", trim: true) |> Enum.reject(&(&1 =~ ~r/^WARNING: All log|^ +@/))

    cause =
      List.first(Regex.run(~r/\w+\.(?:cc|h):\d+/, text) || [Check.gist(List.first(lines, ""))])

    {:finding, kind, cause,
     lines |> Enum.take(4) |> Enum.map_join("\n", &String.slice(&1, 0, 400))}
  end

  defp output(child) do
    text = File.read!(child.log)
    if text != "", do: File.write!(child.log, "")
    text
  end

  defp start(child) do
    log =
      Path.join(
        System.tmp_dir!(),
        "exla-fuzz-#{System.pid()}-#{System.unique_integer([:positive])}"
      )

    shell = [
      "-c",
      ~S(ulimit -c 0; log=$1; shift; exec "$@" 2>>"$log"),
      "sh",
      log,
      "#{:code.root_dir()}/bin/erl"
    ]

    paths = for app <- [:elixir, :logger], flag <- ["-pa", "#{:code.lib_dir(app)}/ebin"], do: flag
    # Without +fnu, Elixir warns of a locale that is not UTF-8, and that would count as noise.
    emulator = ~w(+fnu +sbwt none +sbwtdcpu none +sbwtdio none)
    flags = emulator ++ paths ++ EXLA.Case.code_path_flags()

    {:ok, peer, _node} =
      :peer.start(%{
        connection: :standard_io,
        wait_boot: 120_000,
        exec: {~c"/bin/sh", Enum.map(shell, &to_charlist/1)},
        args: Enum.map(flags, &to_charlist/1),
        env: [{~c"ERL_CRASH_DUMP_SECONDS", ~c"0"}]
      })

    call = &:peer.call(peer, &1, &2, &3, :infinity)

    call.(:application, :set_env, [
      [exla: Keyword.merge(Application.get_all_env(:exla), child.config)]
    ])

    {:ok, _started} = call.(:application, :ensure_all_started, [:exla])

    for {module, code} <- :persistent_term.get({EXLA.Fuzz, :modules}),
        do: {:module, ^module} = call.(:code, :load_binary, [module, ~c"nofile", code])

    %{child | peer: peer, log: log, os_pid: call.(System, :pid, [])}
  end

  def stop(%{peer: nil} = child), do: child

  def stop(child) do
    Process.exit(child.peer, :kill)
    File.rm!(child.log)
    %{child | peer: nil}
  end
end

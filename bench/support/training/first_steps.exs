# Takes three steps of a network. Writes the seconds that compiling took, and the steps' peak of
# resident memory above that of the idle libraries.

Code.require_file("networks.exs", __DIR__)
Code.require_file("../usage.exs", __DIR__)
Application.put_env(:exla, :disk_cache, false)

{[kind | sizes], [file]} = Enum.split(System.argv(), -1)
network = {String.to_atom(kind), sizes |> Enum.map(&String.to_integer/1) |> List.to_tuple()}

EXLA.jit_apply(&Nx.add(&1, 1), [1])
idle = Bench.Usage.now().resident
train = Bench.Training.Networks.compile(network, &send(self(), {:compiling, &1}))
:erlang.garbage_collect()
Bench.Usage.reset_peak()
train.(3)

receive do
  {:compiling, seconds} ->
    File.write!(file, :erlang.term_to_binary({seconds, Bench.Usage.now().peak - idle}))
end

for file <- ~w(bumblebee runtimes table), do: Code.require_file("#{file}.exs", __DIR__)

defmodule Bench.Llama do
  @moduledoc "SmolLM2 in llama.cpp, by way of llama_side.py."

  alias Bench.{Peer, Runtimes}

  @typedoc "The type of the matrices, as GGUF names it."
  @type matrices :: String.t()

  @doc "Greedy generation of `length` tokens: the tokens, and the side that times it."
  @spec generation(matrices(), [integer()], pos_integer()) :: {[integer()], Bench.Table.side()}
  def generation(matrices, prompt, length) do
    {:local, folder} = EXLA.Test.Pretrained.repository(:smollm)
    path = Runtimes.model("smollm-#{matrices}.gguf", "gguf_export.py", [folder, matrices])

    peer = Peer.start(Runtimes.python(), "llama_side.py")
    start = &Peer.request(peer, ["start", path, System.schedulers_online(), &1])
    side = &Peer.request(peer, ["time", prompt, length, &1])

    # Which attention is quicker depends on the processor.
    trial = fn flash? -> start.(flash?) && Enum.min(for _ <- 1..3, do: side.(1)) end
    features = start.(Enum.min_by([true, false], trial))

    if :erlang.system_info(:system_architecture) |> to_string() =~ "x86" and
         not (features =~ "AVX"),
       do: raise("llama.cpp was not compiled for this processor: #{features}")

    {Peer.request(peer, ["generate", prompt, length]), side}
  end
end

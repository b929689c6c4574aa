for file <- ~w(bumblebee runtimes table), do: Code.require_file("#{file}.exs", __DIR__)

defmodule Bench.Llama do
  @moduledoc "SmolLM2 in llama.cpp, by way of llama_side.py."

  alias Bench.{Peer, Runtimes}

  @typedoc "The type of the matrices, as GGUF names it."
  @type matrices :: String.t()

  @doc "Greedy generation of `length` tokens after each prompt: the tokens, and the side that times it."
  @spec generation(matrices(), [[integer()]], pos_integer()) ::
          {[[integer()]], Bench.Table.side()}
  def generation(matrices, prompts, length) do
    peer = load(matrices)
    start = &start(peer, &1, length(prompts), length(hd(prompts)) + length)
    side = &Peer.request(peer, ["time", prompts, length, &1])

    # Which attention is quicker depends on the processor.
    start.(Enum.min_by([true, false], &(start.(&1) && min(side.(1), side.(1)))))
    {Peer.request(peer, ["generate", prompts, length]), side}
  end

  @doc "For each window of tokens, the mean negative logarithm of their probabilities."
  @spec losses(matrices(), [[integer()]]) :: [float()]
  def losses(matrices, windows) do
    peer = load(matrices)
    start(peer, false, 1, length(hd(windows)))
    for tokens <- windows, do: Peer.request(peer, ["loss", tokens])
  end

  @doc "The MiB by which a model, once it has generated, raises the resident memory of its process."
  @spec resident(EXLA.Test.Pretrained.name(), matrices(), [integer()], pos_integer()) :: number()
  def resident(model, matrices, prompt, length) do
    peer = load(matrices, model)
    start(peer, true, 1, length(prompt) + length)
    Peer.request(peer, ["generate", [prompt], length])
    Peer.request(peer, ["resident"])
  end

  defp start(peer, flash?, sequences, length),
    do: Peer.request(peer, ["start", System.schedulers_online(), flash?, sequences, length])

  defp load(matrices, model \\ :smollm) do
    {:local, folder} = EXLA.Test.Pretrained.repository(model)
    path = Runtimes.model("#{model}-#{matrices}.gguf", "gguf_export.py", [folder, matrices])
    peer = Peer.start(Runtimes.python(), "llama_side.py")
    features = Peer.request(peer, ["load", path])

    if to_string(:erlang.system_info(:system_architecture)) =~ "x86" and not (features =~ "AVX"),
      do: raise("llama.cpp was not compiled for this processor: #{features}")

    peer
  end
end

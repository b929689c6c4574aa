# A model's first call in a VM that has compiled nothing for it: plain, with `debug_nans`, or with a NaN to find.
for file <- ~w(bumblebee training/networks usage),
    do: Code.require_file("#{file}.exs", __DIR__)

[model, mode, file] = System.argv()
Application.put_env(:exla, :disk_cache, false)
Nx.global_default_backend(EXLA.Backend)

# So large a weight is finite, but what it leads to is not.
spoil = fn parameters, layer, name ->
  if mode == "search",
    do: update_in(parameters.data[layer][name], &Nx.broadcast(3.0e38, &1)),
    else: parameters
end

{fun, arguments} =
  case model do
    "distilbert" ->
      %{step: step, batch: batch, state: state} =
        Bench.Training.Networks.trainer({:distilbert, {8, 64}})

      spoilt = spoil.(state.model_state, "encoder.blocks.4.ffn.output", "kernel")
      {step, [batch, %{state | model_state: spoilt}]}

    "smollm" ->
      {generate, [parameters, inputs]} =
        Bench.Bumblebee.workload("SmolLM2-135M, 32 tokens after 32")

      {generate, [spoil.(parameters, "decoder.blocks.25.ffn.output", "kernel"), inputs]}
  end

:erlang.garbage_collect()
Bench.Usage.reset_peak()

{compiling, compiled} =
  :timer.tc(EXLA, :compile, [fun, arguments, [debug_nans: mode != "plain"]])

call = fn ->
  try do
    apply(compiled, arguments) && nil
  rescue
    error in RuntimeError -> error.message
  end
end

{first, message} = :timer.tc(call)
peak = Bench.Usage.now().peak

later =
  if message == nil do
    Enum.min(for _call <- 1..3, do: :erlang.garbage_collect() && elem(:timer.tc(call), 0))
  end

# How much of a call's time the rows of a profile account for.
explained =
  if mode == "plain" do
    profile = fn -> EXLA.profile(call).operations |> Enum.map(& &1.time) |> Enum.sum() end
    Enum.min(for _call <- 1..4, do: :erlang.garbage_collect() && profile.()) / later
  end

result = %{
  explained: explained,
  compiling: compiling,
  first: first,
  later: later,
  peak: peak,
  message: message
}

File.write!(file, :erlang.term_to_binary(result))

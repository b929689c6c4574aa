Code.require_file("../examples/support/mini_lm.exs", __DIR__)

defmodule Bench.Runtime do
  @moduledoc "The rows that need no Nx."

  import Bench.Table, only: [timed: 1]

  alias Bench.Jax
  alias Examples.MiniLM
  alias EXLA.{Client, DeviceBuffer, Executable, Typespec}
  alias EXLA.StableHLO, as: HLO

  @large 64 * 1024 * 1024

  @spec rows() :: [Bench.Table.row()]
  def rows do
    [
      {"MiniLM, 8x64 tokens", {:ratio, 1.05}, &minilm/1},
      {"tiny `Executable.run`", {:ratio, 0.75}, &tiny/1},
      {"`read` of 64 MB", {:seconds, 100.0e-6}, &read/1},
      {"placing 64 MB, unaligned, against a warm `memcpy`", {:ratio, 2.0}, &place/1}
    ]
  end

  defp minilm(jax) do
    :rand.seed(:exsss, 1)
    model = MiniLM.load(MiniLM.download())

    ids =
      buffer(
        for(_ <- 1..512, into: <<>>, do: <<:rand.uniform(30_000)::32-native>>),
        {:s, 32},
        {8, 64}
      )

    names = Enum.map(model.weights, &elem(&1, 0))

    against(jax, "minilm", MiniLM.compile(model, ids.typespec), [ids | MiniLM.buffers(model)], %{
      names: names
    })
  end

  defp tiny(jax) do
    x = buffer(<<2.0::float-32-native, 3.0::float-32-native>>, {:f, 32}, {2})
    program = HLO.program([x.typespec], fn [x] -> HLO.multiply(x, x) end)
    against(jax, "tiny", Executable.compile(Client.fetch!(:host), program), [x], %{})
  end

  defp read(_jax) do
    large = buffer(unaligned(), {:u, 8}, {@large})
    {timed(fn -> DeviceBuffer.read(large) end), nil}
  end

  defp place(jax) do
    data = unaligned()
    false = DeviceBuffer.zero_copy?(buffer(data, {:u, 8}, {@large}))
    place = fn -> DeviceBuffer.deallocate(buffer(data, {:u, 8}, {@large})) end
    {timed(place), Jax.side(jax, "memcpy", [], [], %{size: @large})}
  end

  defp against(jax, workload, executable, inputs, options) do
    run = fn -> Executable.run(executable, [inputs]) end
    {timed(run), Jax.side(jax, workload, inputs, hd(run.()), options)}
  end

  defp unaligned, do: binary_part(:binary.copy(<<1>>, @large + 1), 1, @large)

  defp buffer(data, type, shape) do
    DeviceBuffer.place_on_device(data, Typespec.tensor(type, shape), Client.fetch!(:host), 0)
  end
end

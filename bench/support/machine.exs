Code.require_file("peer.exs", __DIR__)

defmodule Bench.Machine do
  @moduledoc "The best that all cores can do, as machine.rs finds it."

  @source Path.join(__DIR__, "machine.rs")

  @doc "Operations a second, in fused multiply-adds of f32."
  @spec flops() :: float()
  def flops, do: measure(["flops"])

  @doc "Likewise for products of a narrow type, whose instructions do two or four at once."
  @spec flops(atom()) :: float()
  def flops(type), do: flops() * products(type, EXLA.NIF.instructions(nil))

  defp products(:bf16, "avx512_bf16"), do: 2

  defp products(type, set) when type in [:int8, :int4],
    do: if(set =~ ~r/vnni|bf16|dotprod/, do: 4, else: 2)

  defp products(_type, _set), do: 1

  @doc "Bytes a second, in reading a buffer of `bytes` again and again."
  @spec bandwidth(pos_integer()) :: float()
  def bandwidth(bytes), do: measure(["read", "#{bytes}"])

  defp measure(arguments) do
    # The VM's threads stop spinning first.
    Process.sleep(30)
    {rate, 0} = System.cmd(program(), arguments)
    rate |> String.trim() |> String.to_float()
  end

  # It is built in each VM, because a cache directory can move to another processor.
  defp program do
    with nil <- :persistent_term.get(__MODULE__, nil) do
      path = Bench.Peer.cache("machine")
      processor = if EXLA.NIF.instructions(nil) =~ "avx2", do: "x86-64-v3", else: "native"
      options = ~w(--edition=2024 -O -C target-cpu=#{processor} -o)
      File.mkdir_p!(Path.dirname(path))
      {_output, 0} = System.cmd("rustc", options ++ [path, @source])
      :persistent_term.put(__MODULE__, path)
      path
    end
  end
end

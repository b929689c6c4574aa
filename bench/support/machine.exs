Code.require_file("peer.exs", __DIR__)

defmodule Bench.Machine do
  @moduledoc "The best that all cores can do, as machine.rs finds it."

  @source Path.join(__DIR__, "machine.rs")

  @doc "Operations a second, in fused multiply-adds of f32."
  @spec flops() :: float()
  def flops, do: measure(["flops"])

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
      options = ~w(--edition=2024 -O -C target-cpu=native -o)
      File.mkdir_p!(Path.dirname(path))
      {_output, 0} = System.cmd("rustc", options ++ [path, @source])
      :persistent_term.put(__MODULE__, path)
      path
    end
  end
end

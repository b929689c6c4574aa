defmodule EXLA.Fuzz.Single do
  @moduledoc "Computes one operation of `EXLA.Ops` on the host, with an executable of its own."

  alias EXLA.{Cache, Client, Executable, Ops}
  alias EXLA.Fuzz.Tensor
  alias EXLA.StableHLO, as: HLO

  def with_kernels(name, out, args), do: run(name, out, args, :host)

  @doc "With XLA's own loops, which share no code with our kernels."
  def plain(name, out, args), do: run(name, out, args, nil)

  defp run(name, out, args, platform) do
    tensors = Tensor.all_in(args)
    out = Tensor.typespec(out)
    pattern = Tensor.map_in(args, &Tensor.typespec/1)

    compile = fn ->
      lower = &Ops.lower(name, out, elem(place(pattern, &1), 0))
      text = HLO.program(Enum.map(tensors, &Tensor.typespec/1), lower, platform: platform)
      Executable.compile(Client.fetch!(:host), text)
    end

    {_status, executable} = Cache.fetch({__MODULE__, name, out, pattern, platform}, compile)
    [[output]] = Executable.run(executable, [Enum.map(tensors, &Tensor.to_buffer/1)])
    Tensor.from_buffer(output)
  end

  defp place(%EXLA.Typespec{}, [value | values]), do: {value, values}
  defp place(list, values) when is_list(list), do: Enum.map_reduce(list, values, &place/2)
  defp place(static, values), do: {static, values}
end

Code.require_file("../runtimes.exs", __DIR__)

defmodule Bench.Cases.Convolutions do
  @moduledoc "Convolutions in loops and branches, depthwise and transposed ones, and gradients."

  import Nx.Defn

  @type row :: %{name: String.t(), target_ms: number() | (-> number()), prepare: (-> (-> any()))}

  @dense %{
    batch: 1,
    size: 32,
    inputs: 64,
    outputs: 64,
    taps: 3,
    stride: 1,
    groups: 1,
    transposed: false,
    channels: :last,
    gradients: false
  }
  @wide %{@dense | size: 56, inputs: 128, outputs: 128}
  @depthwise %{@wide | groups: 128}
  @transposed %{@dense | batch: 8, size: 16, inputs: 128, taps: 4, stride: 2, transposed: true}

  @spec rows() :: [row()]
  def rows, do: nested_rows() ++ depthwise_rows() ++ Enum.flat_map([:last, :first], &peer_rows/1)

  defp nested_rows do
    pair = twice(%{@dense | channels: :first})
    images = [{1, 64, 32, 32}, {64, 64, 3, 3}]

    gradient = fn x, kernel ->
      Nx.Defn.grad(x, &Nx.sum(Nx.pow(convolve(&1, kernel, @dense), 2)))
    end

    for {name, fun, shapes} <- [
          {"Two convolutions, channels first", pair, images},
          {"A convolution's gradient, channels last", gradient,
           [{1, 32, 32, 64}, {3, 3, 64, 64}]},
          {"Two 1-D convolutions", twice(padding: :same), [{1, 64, 3072}, {64, 64, 3}]},
          {"Two 3-D convolutions", twice(padding: :same), [{1, 32, 8, 12, 14}, {32, 32, 3, 3, 3}]}
        ],
        {place, nest} <- [{"a loop", &in_loop/4}, {"a branch", &in_branch/4}] do
      prepare = fn ->
        prepared(&nest.(&1, &2, &3, fun), [Nx.tensor(1) | Enum.map(shapes, &random/1)])
      end

      %{name: "#{name}, in #{place}", target_ms: 12, prepare: prepare}
    end
  end

  defp depthwise_rows do
    for channels <- [:last, :first] do
      %{
        name: "Depthwise 3x3 on 56x56x128, channels #{channels}",
        target_ms: fn -> 0.2 * milliseconds(prepare(%{@wide | channels: channels})) end,
        prepare: fn -> prepare(%{@depthwise | channels: channels}) end
      }
    end
  end

  defp peer_rows(channels) do
    for {name, layer} <- [
          {"Gradients of depthwise 3x3", %{@depthwise | gradients: true}},
          {"Gradients of depthwise 5x5, stride 2, multiplier 2",
           %{@depthwise | gradients: true, taps: 5, stride: 2, outputs: 256}},
          {"Transposed 4x4, stride 2", @transposed},
          {"Gradients of transposed 4x4, stride 2", %{@transposed | gradients: true}},
          {"Gradients of dense 3x3", %{@dense | gradients: true, batch: 8}},
          {"Gradients of dense 3x3, stride 2", %{@dense | gradients: true, batch: 8, stride: 2}},
          {"Gradients of 3x3 in 32 groups", %{@wide | gradients: true, groups: 32}}
        ] do
      layer = %{layer | channels: channels}

      %{
        name: "#{name}, channels #{channels}",
        target_ms: fn -> 2 * pytorch(layer) end,
        prepare: fn -> prepare(layer) end
      }
    end
  end

  defnp in_loop(count, x, kernel, fun) do
    {_count, x, _kernel} =
      while({count, x, kernel}, count > 0, do: {count - 1, fun.(x, kernel), kernel})

    x
  end

  defnp(in_branch(flag, x, kernel, fun), do: if(flag, do: fun.(x, kernel), else: x))

  defp twice(layer), do: &(&1 |> convolve(&2, layer) |> Nx.max(0) |> convolve(&2, layer))

  defp prepare(%{size: size, taps: taps} = layer) do
    {inputs, outputs} = {div(layer.inputs, layer.groups), layer.outputs}

    [x, kernel] =
      case layer.channels do
        :last -> [{layer.batch, size, size, layer.inputs}, {taps, taps, inputs, outputs}]
        :first -> [{layer.batch, layer.inputs, size, size}, {outputs, inputs, taps, taps}]
      end
      |> Enum.map(&random/1)

    forward = &convolve(&1, &2, layer)

    if layer.gradients do
      backward = fn x, kernel, seed ->
        Nx.Defn.grad({x, kernel}, fn {x, kernel} ->
          Nx.sum(Nx.multiply(forward.(x, kernel), seed))
        end)
      end

      prepared(backward, [x, kernel, EXLA.jit_apply(forward, [x, kernel])])
    else
      prepared(forward, [x, kernel])
    end
  end

  defp convolve(x, kernel, opts) when is_list(opts), do: Nx.conv(x, kernel, opts)

  defp convolve(x, kernel, layer) do
    {tensor_axes, kernel_axes} =
      if layer.channels == :last,
        do: {[0, 3, 1, 2], [3, 2, 0, 1]},
        else: {[0, 1, 2, 3], [0, 1, 2, 3]}

    {steps, edge} =
      if layer.transposed,
        do: {:input_dilation, div(layer.taps, 2)},
        else: {:strides, div(layer.taps - 1, 2)}

    Nx.conv(x, kernel, [
      {steps, layer.stride},
      padding: [{edge, edge}, {edge, edge}],
      feature_group_size: layer.groups,
      input_permutation: tensor_axes,
      kernel_permutation: kernel_axes,
      output_permutation: tensor_axes
    ])
  end

  defp random(shape), do: EXLA.jit_apply(fn -> Nx.sin(Nx.iota(shape)) end, [])

  defp prepared(fun, arguments) do
    compiled = EXLA.compile(fun, arguments)
    tap(fn -> apply(compiled, arguments) end, & &1.())
  end

  defp milliseconds(fun) do
    times = for _ <- 1..51, do: elem(:timer.tc(fun), 0) / 1000
    Enum.at(Enum.sort(times), 25)
  end

  defp pytorch(layer) do
    script = Path.join(__DIR__, "convolutions.py")
    {time, 0} = System.cmd(Bench.Runtimes.python(), ["-B", script, "#{:json.encode(layer)}"])
    String.to_float(String.trim(time))
  end
end

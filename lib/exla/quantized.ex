defmodule EXLA.Quantized do
  @moduledoc false
  # A matrix of which only a narrow form is in memory. It stands in a tensor in place of a buffer.

  alias EXLA.{Cache, Client, DeviceBuffer, Executable, NIF, Panels, Placement, Target, Typespec}
  alias EXLA.Client.Plugin
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.Kernels

  @enforce_keys [:panels, :layout]
  defstruct @enforce_keys

  @type t :: %__MODULE__{panels: DeviceBuffer.t(), layout: Panels.t()}

  # Smaller matrices would save little, and narrower ones are mostly padding.
  @least 256 * 256
  @least_side 32

  @doc "Whether tensors of this type and shape are quantized."
  @spec takes?(Typespec.t(), Target.t()) :: boolean()
  def takes?(typespec, target \\ %Target{})

  def takes?(%{type: type, shape: {rows, columns}}, target) when type in [f: 32, bf: 16, f: 16] do
    rows * columns >= Target.least(target, @least) and
      min(rows, columns) >= Target.least(target, @least_side)
  end

  def takes?(_typespec, _target), do: false

  @doc """
  Rounds a matrix on the host, for products that contract `axis`, and puts the result in `place`.
  It is `nil` if an element is not finite, since no scale suits that.
  """
  @spec new(Executable.input(), :int8 | :int4, 0 | 1, Placement.t()) :: t() | nil
  def new(matrix, format, axis, {client, _device_id} = place) do
    host = if client.target.kernels?, do: place, else: Placement.from_options!(client: :host)

    layout = %Panels{
      format: format,
      width: NIF.panel_width(),
      axis: axis,
      matrix: matrix.typespec
    }

    [panels, finite] =
      run({:quantize, layout}, Placement.move(matrix, host), host, fn [matrix] ->
        config = [sizes: Panels.sizes(layout), strides: Panels.strides(layout)]
        typespecs = [Panels.typespec(layout)]

        [panels] =
          Kernels.call("exla_quantize", [matrix], typespecs, config ++ Panels.config(layout))

        [panels, finite(panels, layout)]
      end)

    if DeviceBuffer.read(finite) == <<1>>,
      do: %__MODULE__{panels: Placement.move(panels, place), layout: layout}
  end

  @doc """
  The same matrix, in the memory of one of `others` if that is equal, as a model's two ends often are.
  Each keeps a buffer of its own, so either can be deallocated.
  """
  @spec share(t(), [t()]) :: t()
  def share(%{panels: panels} = quantized, others) do
    client = Client.fetch!(panels.client_name)
    twins = for %{layout: layout} = x <- others, layout == quantized.layout, do: x.panels

    with true <- client.target.host_memory?,
         %{} = twin <- Enum.find(twins, &(DeviceBuffer.read(&1) == DeviceBuffer.read(panels))) do
      data = DeviceBuffer.read(twin)
      DeviceBuffer.deallocate(panels)

      %{
        quantized
        | panels: DeviceBuffer.place_on_device(data, twin.typespec, client, panels.device_id)
      }
    else
      _alone -> quantized
    end
  end

  defp finite(%{typespec: %{shape: {count, _lines, lanes}}} = panels, layout) do
    panels
    |> HLO.slice([0..(count - 1), Panels.extents(layout), 0..(lanes - 1)])
    |> HLO.bitcast({:f, 32})
    |> HLO.finite?()
    |> HLO.convert({:u, 8})
    |> HLO.reduce(HLO.constant(1, {:u, 8}), [0, 1, 2], &HLO.minimum/2)
  end

  @doc "A new buffer of the rounded values, on the same device."
  @spec widen(t()) :: DeviceBuffer.t()
  def widen(%{panels: panels, layout: layout}) do
    place = {Client.fetch!(panels.client_name), panels.device_id}
    hd(run({:widen, layout}, panels, place, &Panels.matrix(hd(&1), layout)))
  end

  @doc "The rounded values, with no buffer left behind."
  @spec read(t(), non_neg_integer() | -1) :: binary()
  def read(quantized, size \\ -1) do
    buffer = widen(quantized)
    tap(DeviceBuffer.read(buffer, size), fn _data -> DeviceBuffer.deallocate(buffer) end)
  end

  defp run(key, input, {client, device_id}, body) do
    compile = fn ->
      program = HLO.program([input.typespec], body, target: client.target)
      Executable.compile(client, program, device_id: device_id)
    end

    key = {:quantized, client.ref, Plugin.model(client.plugin, device_id), key}
    {_status, executable} = Cache.fetch(key, compile, &Executable.footprint/1)
    hd(Executable.run(executable, [[input]], device_id: device_id))
  end
end

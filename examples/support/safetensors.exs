defmodule Examples.Safetensors do
  @moduledoc "Reads the f32 tensors of a safetensors file straight onto a device."

  alias EXLA.{Client, DeviceBuffer, Typespec}

  @spec load(Path.t(), Client.t()) :: %{String.t() => DeviceBuffer.t()}
  def load(path, client) do
    unless Code.ensure_loaded?(:json), do: raise("reading safetensors needs OTP 27 or later")

    header =
      File.open!(path, [:read, :binary], fn file ->
        <<size::little-64>> = IO.binread(file, 8)
        IO.binread(file, size)
      end)

    for {name, %{"dtype" => "F32", "shape" => dims, "data_offsets" => [start, _]}} <-
          :json.decode(header),
        into: %{} do
      typespec = Typespec.tensor({:f, 32}, List.to_tuple(dims))
      offset = 8 + byte_size(header) + start

      {name,
       DeviceBuffer.from_file(path, typespec, client, client.default_device_id, offset: offset)}
    end
  end
end

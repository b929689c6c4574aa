defprotocol EXLA.CustomCall do
  @moduledoc """
  Replaces an `Nx.block/4` with a call to an XLA FFI handler, which `EXLA.FFI` has loaded.

      defimpl EXLA.CustomCall, for: MyApp.Blur do
        def call(%{radius: radius}, _out, _inputs, %{platform: :host}) do
          {:ok, %EXLA.CustomCall.Spec{call_target_name: "blur", attributes: [{"radius", "\#{radius} : i64"}]}}
        end

        def call(_block, _out, _inputs, _client), do: :skip
      end
  """

  @fallback_to_any true

  @doc """
  Given the block, templates of its output and inputs, and the client, returns the call
  to make, or `:skip` to have the block compiled as usual.
  """
  @spec call(t(), Nx.Container.t(), [Nx.Tensor.t()], EXLA.Client.t()) ::
          :skip | {:ok, EXLA.CustomCall.Spec.t()}
  def call(block, out, inputs, client)
end

defimpl EXLA.CustomCall, for: Any do
  @spec call(term(), Nx.Container.t(), [Nx.Tensor.t()], EXLA.Client.t()) :: :skip
  def call(_block, _out, _inputs, _client), do: :skip
end

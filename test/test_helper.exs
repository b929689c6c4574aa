Code.require_file("../examples/support/mini_lm.exs", __DIR__)

model =
  try do
    Examples.MiniLM.download()
    []
  rescue
    error in Examples.Hub.Unreachable ->
      IO.puts("Skipping the tests tagged :minilm, which need that model: #{error.message}")
      [:minilm]
  end

ExUnit.start(exclude: model, timeout: 300_000, assert_receive_timeout: 10_000)

Code.require_file("../examples/support/mini_lm.exs", __DIR__)
for file <- Path.wildcard("#{__DIR__}/libraries/support/*.exs"), do: Code.require_file(file)

if Code.ensure_loaded?(EXLA.Backend) do
  for file <- Path.wildcard("#{__DIR__}/nx/support/*.exs"), do: Code.require_file(file)
else
  # They cannot even be compiled, so `mix.exs` leaves them out, and they are counted here.
  sources = for file <- Path.wildcard("#{__DIR__}/nx/*_test.exs"), do: File.read!(file)
  count = length(Regex.scan(~r/^ *(?:doc)?test /m, Enum.join(sources)))

  ExUnit.after_suite(fn _results ->
    IO.puts(
      "Skipped #{count} tests and groups of doctests in test/nx: Nx is not on the code path"
    )
  end)
end

# An empty disk cache, which other VMs of the tests share, so that no run depends on an earlier one.
disk_cache = Path.join(System.tmp_dir!(), "exla-test-#{System.pid()}")
Application.put_env(:exla, :disk_cache, disk_cache)
ExUnit.after_suite(fn _results -> File.rm_rf!(disk_cache) end)

model =
  try do
    Examples.MiniLM.download()
    []
  rescue
    error in Examples.Hub.Unreachable ->
      IO.puts("Skipping the tests tagged :minilm, which need that model: #{error.message}")
      [:minilm]
  end

ExUnit.start(
  exclude:
    [cuda_compile: :slow] ++
      model ++ EXLA.LibraryCase.unavailable() ++ EXLA.Test.Target.configure(),
  timeout: 300_000,
  assert_receive_timeout: 10_000
)

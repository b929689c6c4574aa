defmodule EXLA.OptionsTest do
  use EXLA.Case, async: true

  import ExUnit.CaptureLog

  test "a client's unknown options are named in a warning" do
    log = capture_log(fn -> private_client(memory_limt: 5, colour: :red) end)
    assert log =~ ~r/:memory_limt of the client :client_\d+. Did you mean :memory_limit\?/
    assert log =~ ~r/unknown option :colour of the client :client_\d+\n/
  end

  test "a bad value of a client's option raises" do
    for {key, value} <- [threads: :many, threads: 0, async: :yes] do
      assert_raise ArgumentError,
                   ~r/expected #{inspect(key)} to be .*, got: #{inspect(value)}/,
                   fn ->
                     private_client([{key, value}])
                   end
    end

    assert_raise ArgumentError, ~r/:threads to be given only on the host/, fn ->
      private_client(platform: :cuda, threads: 2)
    end
  end

  test "unknown keys of the configuration are named in a warning" do
    code = """
    Logger.configure(level: :warning)
    Application.stop(:exla)
    Application.put_env(:exla, :default_clinet, :host)
    Application.start(:exla)
    Logger.flush()
    """

    assert {output, 0} = in_new_vm(code)
    assert [[warning]] = Regex.scan(~r/EXLA ignores.*/, output)
    assert warning =~ ":default_clinet in `config :exla`. Did you mean :default_client?"
  end
end

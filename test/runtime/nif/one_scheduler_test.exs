defmodule EXLA.OneSchedulerTest do
  use EXLA.Case, async: true

  @moduletag :host

  @flags "+S 1:1 +SDcpu 1:1 +SDio 1"

  test "the tests of feeds, callbacks and runs pass with one scheduler of each kind" do
    nx =
      if Code.ensure_loaded?(EXLA.Backend),
        do: ~w(nx/support/case nx/callback_test nx/leak_test),
        else: []

    files =
      for name <-
            nx ++
              ~w(runtime/client/feed_test runtime/executable/callback_test runtime/executable/run_test runtime/client/stop_test runtime/nif/stress_test),
          do: "test/#{name}.exs"

    script = """
    Application.put_all_env(exla: #{inspect(Config.Reader.read!("config/config.exs", env: :test)[:exla])})
    Application.ensure_all_started(:nx)
    ExUnit.start(timeout: 120_000, assert_receive_timeout: 10_000)
    Enum.each(#{inspect(files)}, &Code.require_file/1)
    """

    # By the environment, so that the VMs which those tests start have the flags too.
    {output, status} = in_new_vm(script, env: [{"ERL_FLAGS", @flags}])
    assert status == 0 and output =~ ~r/\d\d tests, 0 failures/, output
  end

  test "a long run leaves the dirty schedulers free" do
    script = """
    import EXLA.Case
    long = compile([f32({})], &repeat(2_000_000_000, [&1], fn [x] -> [EXLA.StableHLO.cosine(x)] end))
    runner = spawn(fn -> EXLA.Executable.run(long, [[buffer([1.0], f32({}))]]) end)
    await_blocked(runner, EXLA.Executable.Run)
    [] = EXLA.Client.live_buffers(target())
    [[sum]] = EXLA.Executable.run(compile([u8({99_999})], &EXLA.StableHLO.sum/1), [[place_bytes(<<1::799_992>>)]])
    IO.write(inspect({values(sum), Process.alive?(runner)}))
    """

    assert in_new_vm(script, erl: @flags) == {"{[1], true}", 0}
  end
end

defmodule EXLA.PromptTest do
  use EXLA.Case, async: true

  @moduletag :host

  test "handles inspect readably" do
    buffer = place([1, 2], f32({2}))

    many =
      compile([u8({})], &List.duplicate(&1, 9),
        client: Client.fetch!(:two_devices),
        num_replicas: 2
      )

    assert Enum.map([f32({2, 3}), target(), buffer, buffer([1], u8({})), many], &inspect/1) == [
             "#EXLA.Typespec<f32[2][3]>",
             "#EXLA.Client<host, 1 host device>",
             "#EXLA.DeviceBuffer<f32[2] on host:0>",
             "#EXLA.BinaryBuffer<u8, 1 byte>",
             "#EXLA.Executable<returns (u8, u8, u8, u8, u8, u8, u8, u8, and 1 more) on two_devices:0..1>"
           ]

    DeviceBuffer.deallocate(buffer)
    assert inspect(buffer) == "#EXLA.DeviceBuffer<f32[2] on host:0, deallocated>"
    assert inspect(%{buffer | ref: 1}) =~ "%EXLA.DeviceBuffer{ref: 1"
  end

  test "the doctor reports what works" do
    assert {report, 0} = in_new_vm(":ok = EXLA.Doctor.print()")

    for line <- [
          ~r/^ok +cargo +1\.\d+/m,
          ~r/^ok +client host +1 x cpu; computes 6 \* 7 = 42\n +PJRT API 0\.81, from /m,
          ~r/^ +right for a product, .*, a callback\n +multiplies 512x512 in f32 at \d+ GFLOPS/m,
          ~r/^note +client cuda +no plugin\. .* XLA_TARGET/m,
          ~r/^ok +disk cache +\d+ programs/m,
          ~r/^(ok|note) +Nx +support is/m
        ],
        do: assert(report =~ line)
  end

  test "the doctor gives a remedy for each problem" do
    code = """
    Application.put_env(:exla, :clients, broken: [plugin_path: "absent.so"])
    Application.put_env(:exla, :disk_cache, "/dev/null")
    :error = EXLA.Doctor.print()
    """

    assert {report, 0} = in_new_vm(code)

    assert report =~
             ~r/^problem +client broken +cannot load the PJRT plugin .*\n +See Configuration/m

    assert report =~
             ~r/^problem +disk cache +\/dev\/null: it is not a directory\. Give :disk_cache/m
  end

  test "every module can be purged and loaded again, as IEx does when it recompiles" do
    code = """
    import EXLA.Case
    double = fn -> compile([u8({})], &EXLA.StableHLO.add(&1, &1)) end
    {old, held} = {double.(), place([4], u8({}))}

    for reload <- [&(:code.purge(&1) && nil || :code.delete(&1) && :code.purge(&1)), &:code.purge/1],
        module <- [EXLA.NIF, EXLA.Executable, EXLA.DeviceBuffer] do
      reload.(module)
      {:module, _} = :code.load_file(module)
    end

    for executable <- [old, double.()], do: IO.write(only(EXLA.Executable.run(executable, [[held]])))
    """

    assert in_new_vm(code) == {"88", 0}
  end
end

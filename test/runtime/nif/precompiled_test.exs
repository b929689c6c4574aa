defmodule EXLA.PrecompiledTest do
  use ExUnit.Case, async: true

  import ExUnit.CaptureIO

  alias Mix.Exla.{Archive, Files, Precompiled}

  @compile {:no_warn_undefined, [Archive, Files, Precompiled, Mix.Exla.System]}

  @moduletag :host
  @moduletag :checkout
  @moduletag :tmp_dir

  @target "x86_64-unknown-linux-gnu"

  setup %{tmp_dir: dir} do
    for name <- ~w(priv dist contents/licenses), do: File.mkdir_p!(Path.join(dir, name))
    publish(dir)
    :ok
  end

  defp name, do: Archive.name("1.0.0", @target)

  defp publish(dir, sources \\ Archive.sources()) do
    files = [
      {"SOURCES", sources},
      {"licenses/LICENSE", "free"} | for(name <- Files.names(), do: {name, :rand.bytes(300_000)})
    ]

    for {name, contents} <- files do
      File.write!("#{dir}/contents/#{name}", contents)
      File.chmod!("#{dir}/contents/#{name}", 0o777)
    end

    archive = "#{dir}/dist/#{name()}"

    :ok =
      :erl_tar.create(
        archive,
        for({name, _} <- files, do: {~c"#{name}", ~c"#{dir}/contents/#{name}"}),
        [:compressed]
      )

    File.write!(
      "#{dir}/dist/#{Archive.checksums_name()}",
      inspect(%{name() => "sha256:#{Archive.checksum(archive)}"})
    )
  end

  # Serves dist on loopback, and tells the test of each request. `alter` is given the archive's response.
  defp serve(dir, alter \\ & &1) do
    {:ok, listener} = :gen_tcp.listen(0, [:binary, ip: :loopback, active: false])
    test = self()
    start_supervised!({Task, fn -> answer(listener, dir, alter, test) end}, id: listener)
    "127.0.0.1:#{elem(:inet.port(listener), 1)}"
  end

  defp answer(listener, dir, alter, test) do
    with {:ok, socket} <- :gen_tcp.accept(listener), {:ok, request} <- :gen_tcp.recv(socket, 0) do
      send(test, {:request, request})
      file = request |> String.split() |> Enum.at(1) |> Path.basename()

      response =
        case File.read("#{dir}/dist/#{file}") do
          {:ok, body} ->
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: #{byte_size(body)}\r\n\r\n" <>
              body

          {:error, _} ->
            "HTTP/1.1 404 Not Found\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
        end

      :gen_tcp.send(socket, if(file == name(), do: alter.(response), else: response))
      :gen_tcp.close(socket)
      answer(listener, dir, alter, test)
    end
  end

  defp install(dir, location, env \\ %{}, target \\ @target) do
    env = Map.merge(%{"EXLA_PRECOMPILED_URL" => location, "XLA_CACHE_DIR" => "#{dir}/cache"}, env)
    with_io(fn -> Precompiled.install("#{dir}/priv", target, "1.0.0", env) end)
  end

  defp assert_refused(dir, location, message, env \\ %{}) do
    assert_raise Mix.Error, message, fn -> install(dir, location, env) end
    assert {File.ls!("#{dir}/priv"), File.ls!("#{dir}/cache")} == {[], []}
  end

  test "an archive is downloaded once, with progress, and nobody else can write to its files", %{
    tmp_dir: dir
  } do
    assert {true, output} = install(dir, "http://#{serve(dir)}/")
    assert output =~ "100% of 1 MB"

    for name <- ["licenses/LICENSE" | Files.names()],
        [cached] = Path.wildcard("#{dir}/cache/*/#{name}"),
        path <- [cached, "#{dir}/priv/#{name}"] do
      assert File.read!(path) == File.read!("#{dir}/contents/#{name}")
      assert Bitwise.band(File.stat!(path).mode, 0o022) == 0
    end

    assert install(dir, nil) == {false, ""}
    File.rm!("#{dir}/priv/libexla.so")
    File.rm!("#{dir}/dist/#{name()}")
    assert install(dir, "#{dir}/dist") == {true, ""}
  end

  test "it may be in a folder, and its checksums may have been saved on Windows", %{tmp_dir: dir} do
    path = "#{dir}/dist/#{Archive.checksums_name()}"
    File.write!(path, "\uFEFF" <> String.replace(File.read!(path), " => ", " =>\r\n  "))
    assert {true, _output} = install(dir, "file://#{URI.encode(dir)}/dist")
  end

  test "the source is built without a location, without an archive for the system, or on request",
       %{tmp_dir: dir} do
    assert install(dir, nil) == {:from_source, ""}

    assert {:from_source, "There is no libexla-v1.0.0" <> _} =
             install(dir, "#{dir}/dist", %{}, "riscv64-unknown-linux-gnu")

    for name <- ~w(EXLA_BUILD RUSTLER_PRECOMPILED_FORCE_BUILD_ALL EXLA_HOST_PLUGIN) do
      assert {true, _output} = install(dir, "#{dir}/dist")
      assert install(dir, "#{dir}/dist", %{name => "1"}) == {:from_source, ""}
    end
  end

  test "a proxy is used, with its password, unless the host is exempt", %{tmp_dir: dir} do
    {proxy, origin} = {serve(dir), serve(dir, fn _response -> "" end)}
    env = %{"HTTP_PROXY" => "http://user:p%40ss@#{proxy}"}

    assert_refused(
      dir,
      "http://#{origin}",
      ~r/the connection was lost/,
      Map.put(env, "no_proxy", "localhost, 127.0.0.1")
    )

    assert {true, _output} = install(dir, "http://#{origin}", env)
    assert_received {:request, "GET http://" <> request}
    assert String.starts_with?(request, origin) and request =~ Base.encode64("user:p@ss")

    File.rm!("#{dir}/priv/PRECOMPILED")
    assert_raise Mix.Error, fn -> install(dir, "https://#{origin}", %{"https_proxy" => proxy}) end
    assert_received {:request, "CONNECT " <> tunnel}
    assert String.starts_with?(tunnel, origin)
  end

  test "a redirect is followed, with the URL's credentials only on the same server", %{
    tmp_dir: dir
  } do
    redirect =
      &"HTTP/1.1 302 Found\r\nconnection: close\r\ncontent-length: 0\r\nlocation: #{&1}\r\n\r\n"

    other = serve(dir)
    origin = serve(dir, fn _response -> redirect.("http://#{other}/moved/#{name()}") end)
    secret = Base.encode64("user:secret")

    assert {true, _output} = install(dir, "http://user:secret@#{origin}")
    assert_received {:request, "GET /moved/" <> moved}
    refute moved =~ secret or moved =~ ~r/authorization/i

    File.rm!("#{dir}/priv/PRECOMPILED")
    File.rm_rf!("#{dir}/cache")
    circle = serve(dir, fn _response -> redirect.("/again/#{name()}") end)

    assert_raise Mix.Error, ~r/redirected more than 10 times/, fn ->
      install(dir, "http://user:secret@#{circle}")
    end

    assert_received {:request, "GET /again/" <> again}
    assert again =~ secret
  end

  test "a cut download, a wrong checksum or a missing file leaves nothing", %{tmp_dir: dir} do
    assert_refused(
      dir,
      "http://#{serve(dir, &binary_part(&1, 0, 500_000))}",
      ~r/cut off after \d+ of \d+ bytes/
    )

    assert_refused(
      dir,
      "http://#{serve(dir, &(binary_slice(&1, 0..-10//1) <> "123456789"))}",
      ~r/has the checksum \w+, where/
    )

    assert_refused(dir, "#{dir}/absent", ~r/no such file or directory/)
    File.rm!("#{dir}/dist/#{name()}")

    assert_refused(
      dir,
      "http://name:secret@#{serve(dir)}",
      ~r{fetch http://127.*the server answered 404}
    )

    File.write!("#{dir}/dist/#{Archive.checksums_name()}", "<html>Please log in</html>")
    assert_refused(dir, "#{dir}/dist", ~r/holds no checksum/)
  end

  test "a full disk is named", %{tmp_dir: dir} do
    url = "http://#{serve(dir)}/#{name()}"

    assert_raise Mix.Error, ~r/no space left on device/, fn ->
      apply(Mix.Exla.Download, :to_file!, [url, "/dev/full", %{}])
    end
  end

  test "an archive of another commit is refused", %{tmp_dir: dir} do
    publish(dir, "other")

    assert_raise Mix.Error, ~r/another commit.*EXLA_BUILD=1/, fn ->
      install(dir, "#{dir}/dist")
    end

    assert File.ls!("#{dir}/priv") == []
  end

  test "each system has its target, or is told what to use" do
    target! = &Mix.Exla.System.target!/2
    assert target!.(%{}, "x86_64-conda-linux-gnu") == @target
    assert target!.(%{}, "arm64-apple-darwin24.1.0") == "aarch64-apple-darwin"

    assert target!.(%{"TARGET_ARCH" => "aarch64"}, "x86_64-pc-linux-gnu") ==
             "aarch64-unknown-linux-gnu"

    assert_raise Mix.Error, ~r/musl.*Debian/, fn -> target!.(%{}, "x86_64-alpine-linux-musl") end
    assert_raise Mix.Error, ~r/WSL/, fn -> target!.(%{}, "win32") end
  end
end

defmodule EXLA.Doctor do
  @moduledoc """
  Checks an installation, and gives the remedy for each problem.

  `mix exla.doctor` prints this. In a release, call `print/0` through `eval` or `rpc`.
  """

  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, NIF, StableHLO, Typespec}
  alias EXLA.Client.{Config, Platform}
  alias EXLA.Doctor.Checks
  alias EXLA.Executable.DiskCache

  @typedoc "A `:note` keeps nothing from working."
  @type finding :: {:ok | :note | :problem, subject :: String.t(), String.t()}

  @doc "Prints `findings/0`, and returns `:error` if one is a problem."
  @spec print() :: :ok | :error
  def print do
    findings = findings()

    for {status, subject, text} <- findings do
      columns = [String.pad_trailing("#{status}", 9), String.pad_trailing(subject <> " ", 16)]
      IO.puts([columns, String.replace(text, "\n", "\n" <> String.duplicate(" ", 25))])
    end

    if List.keymember?(findings, :problem, 0), do: :error, else: :ok
  end

  @doc "Builds each client that has a plugin, and checks the answers of a few small programs on it."
  @spec findings() :: [finding()]
  def findings do
    {:ok, _started} = Application.ensure_all_started(:exla)

    versions =
      "#{System.version()} on OTP #{System.otp_release()}, #{:erlang.system_info(:system_architecture)}"

    [
      {:ok, "Elixir", versions},
      tool("cargo", "install Rust 1.91 or later"),
      tool("pip", "install pip"),
      nx()
    ] ++
      if Code.ensure_loaded?(NIF) do
        check("clients", "Mend :clients in the configuration", &clients/0) ++
          check("disk cache", "Mend :disk_cache in the configuration", &disk_cache/0)
      else
        [
          {:problem, "NIF",
           "it does not load. Run `mix deps.compile exla --force` on this machine"}
        ]
      end
  end

  defp check(subject, remedy, fun) do
    List.wrap(fun.())
  rescue
    error -> [{:problem, subject, Exception.message(error) <> "\n" <> remedy}]
  end

  defp tool(name, remedy) do
    with path when path != nil <-
           System.find_executable(name) || System.find_executable(name <> "3"),
         {version, 0} <- System.cmd(path, ["--version"], stderr_to_stdout: true) do
      {:ok, name, version |> String.split() |> Enum.at(1, "")}
    else
      _missing -> {:note, name, "missing. To build EXLA from source, #{remedy}"}
    end
  end

  defp nx do
    case {Code.ensure_loaded?(Nx), Code.ensure_loaded?(EXLA.Backend)} do
      {true, true} ->
        {:ok, "Nx", "support is built, for #{Application.spec(:nx, :vsn)}"}

      {false, false} ->
        {:note, "Nx", "support is not built. For EXLA.Backend, add :nx to your dependencies"}

      _one ->
        {:problem, "Nx",
         "it has come or gone since the build. Run `mix deps.compile exla --force`"}
    end
  end

  defp clients do
    remedy = "See Configuration in the documentation, and check XLA_FLAGS"

    Enum.flat_map(Keyword.keys(Config.clients()), fn name ->
      check("client #{name}", remedy, fn -> client(name, Config.options!(name)) end)
    end) ++
      check("default client", remedy, fn ->
        {:ok, "default client", "#{Client.fetch!(Client.default_name()).name}"}
      end)
  end

  defp client(name, options) do
    if name == options[:platform] and not Platform.installed?(options) do
      {:note, "client #{name}", "no plugin. To install it, compile with XLA_TARGET set"}
    else
      client = Client.fetch!(name)
      {major, minor} = client.plugin.api_version
      kinds = client |> Client.devices() |> Enum.frequencies_by(& &1.kind)
      devices = Enum.map_join(kinds, ", ", fn {kind, count} -> "#{count} x #{kind}" end)
      plugin = "PJRT API #{major}.#{minor}, from #{Platform.plugin!(options)}"

      {:ok, "client #{name}",
       "#{devices}; computes 6 * 7 = #{compute(client)}\n#{plugin}\n#{exercise(client)}"}
    end
  end

  defp exercise(client) do
    passed = Enum.join(Checks.run!(client), ", ")
    side = if client.plugin.cpu?, do: 512, else: 4096

    "right for #{passed}\nmultiplies #{side}x#{side} in f32 at #{round(Checks.gigaflops(client, side, {:f, 32}))} GFLOPS"
  end

  defp compute(client) do
    byte = Typespec.tensor({:u, 8}, {})
    program = StableHLO.program([byte], &StableHLO.multiply(hd(&1), 7))
    executable = Executable.compile(client, program, disk_cache: false)
    [[product]] = Executable.run(executable, [[BinaryBuffer.from_binary(<<6>>, byte)]])
    answer = :binary.first(DeviceBuffer.read(product))
    if answer == 42, do: answer, else: raise("it computes 6 * 7 = #{answer}")
  end

  defp disk_cache do
    directory = DiskCache.directory()

    case directory && DiskCache.prepare(directory) do
      nil ->
        {:note, "disk cache", "off. To compile each program only once, set :disk_cache to a path"}

      {:ok, directory} ->
        sizes = for {_used, size, _path} <- DiskCache.files(directory), do: size

        {:ok, "disk cache",
         "#{length(sizes)} programs, #{div(Enum.sum(sizes), 1024)} KiB, in #{directory}"}

      {:error, reason} ->
        {:problem, "disk cache",
         "#{directory}: #{reason}. Give :disk_cache a directory of mode 700 that is yours"}
    end
  end
end

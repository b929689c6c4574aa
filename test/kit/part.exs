# Runs one part of the kit, in a VM of its own. It exits with 0 if that passes.
alias EXLA.Test.Target

Application.put_env(:exla, :disk_cache, System.fetch_env!("KIT_CACHE"))
Application.put_env(:exla, :add_backend_on_inspect, false)
{:ok, _started} = Application.ensure_all_started(:exla)

excluded =
  try do
    Target.configure()
  rescue
    error ->
      IO.puts("There is no client: #{Exception.message(error)}")
      System.halt(1)
  end

host_results = fn -> :erlang.binary_to_term(File.read!("host_results")) end

share = fn all, [index, count] ->
  all |> Enum.drop(String.to_integer(index) - 1) |> Enum.take_every(String.to_integer(count))
end

passed? =
  case System.argv() do
    ["checks"] ->
      clients = [cuda: Target.options(device_count: 1)] ++ Keyword.take(Target.clients(), [:host])
      Application.put_env(:exla, :clients, clients)
      EXLA.Doctor.print() == :ok

    ["timings"] ->
      Code.require_file("timings.exs", __DIR__)

      EXLA.Kit.Timings.print(
        Target.client(),
        EXLA.Case.private_client(async: true),
        host_results.().model
      )

    ["models"] ->
      if Code.ensure_loaded?(Bumblebee) and :host_plugin not in excluded do
        Code.require_file("models.exs", __DIR__)
        EXLA.Kit.Models.print(Target.client().name)
      else
        IO.puts("0 tests: the models need Bumblebee, and the host's plugin") == :ok
      end

    ["drawn" | shard] ->
      for file <- ~w(../fuzz/load drawn), do: Code.require_file("#{file}.exs", __DIR__)
      EXLA.Kit.Drawn.compare(share.(host_results.().drawn, shard), Target.client().name)

    [file | shard] ->
      libraries = for app <- [:axon, :scholar], not is_list(:code.lib_dir(app)), do: app

      ExUnit.start(
        autorun: false,
        exclude: [:checkout | excluded ++ libraries],
        timeout: 900_000,
        assert_receive_timeout: 30_000,
        colors: [enabled: false]
      )

      for support <- Path.wildcard("test/{nx,libraries}/support/*.exs"),
          do: Code.require_file(support)

      tests =
        for {module, _code} <- Code.require_file(file),
            function_exported?(module, :__ex_unit__, 0),
            test <- module.__ex_unit__().tests,
            do: {module, test.name}

      if shard != [], do: ExUnit.configure(only_test_ids: MapSet.new(share.(tests, shard)))
      ExUnit.run().failures == 0
  end

System.halt(if passed?, do: 0, else: 1)

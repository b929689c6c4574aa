Code.require_file("../fuzz/load.exs", __DIR__)

defmodule EXLA.ProfileTest do
  # `EXLA.profile/1` would see the runs of other tests.
  use EXLA.NxCase, async: false

  alias EXLA.Fuzz

  @moduletag :host

  defnp network(image, kernel, weights) do
    x = image |> Nx.conv(kernel, padding: :same) |> Nx.reshape({64, 256})

    {x, _weights, _step} =
      while({x, weights, step = 0}, step < 7,
        do: {Nx.tanh(Nx.dot(x, weights)), weights, step + 1}
      )

    Nx.sum(Nx.sin(x))
  end

  defnp(countdown(x), do: while(x, x > -5, do: x - 1))

  defp wave(shape), do: Nx.cos(Nx.iota(shape, backend: EXLA.Backend))
  defp arguments, do: Enum.map([{1, 4, 32, 32}, {16, 4, 3, 3}, {256, 256}], &wave/1)
  defp rows(profile, name), do: Enum.filter(profile.operations, &(&1.name == name))

  describe "profile/3" do
    test "gives the result, and each operation under Nx's name" do
      profile = EXLA.profile(&network/3, arguments())
      assert numbers(profile.result) == numbers(EXLA.jit_apply(&network/3, arguments()))
      assert profile.peak_memory >= 256 * 256 * 4

      assert [%{count: 7, kernel: "product"}] = rows(profile, :dot)
      assert rows(profile, :conv) != []
      assert profile.operations == Enum.sort_by(profile.operations, & &1.time, :desc)

      table = inspect(profile)

      assert table =~
               ~r/tracing .*compiling .*transfers .*running .*peak memory .*times an ordinary run/s

      assert table =~
               ~r/dot \(product\) .*% +7 +f32\[64\]\[256\], f32\[256\]\[256\] -> f32\[64\]\[256\]/

      assert inspect(profile, limit: 1) =~ ~r/\n  \d+ others /
      refute inspect(profile, limit: :infinity) =~ "others"
    end

    test "takes hooks, containers and loops of scalars" do
      test = self()
      fun = fn %{x: x} -> x |> hook(&send(test, numbers(&1))) |> countdown() end
      profile = EXLA.profile(fun, [%{x: Nx.f32(3), unused: Nx.iota({2})}])

      assert numbers(profile.result) == [-5.0]
      assert [%{count: 1}] = rows(profile, :while)
      assert Process.info(self(), :messages) == {:messages, List.duplicate([3.0], 6)}
    end

    test "names a gradient's products as such, and adds them up by layer" do
      params =
        for name <- ["wide", "narrow"], into: %{}, do: {name, %{"kernel" => wave({256, 256})}}

      loss =
        &(&2
          |> Nx.dot(&1["wide"]["kernel"])
          |> Nx.tanh()
          |> Nx.dot(&1["narrow"]["kernel"])
          |> Nx.tanh()
          |> Nx.sum())

      step = fn params, x ->
        gradients = Nx.Defn.grad(params, &loss.(&1, x))

        for {name, %{"kernel" => w}} <- params,
            into: %{},
            do: {name, Nx.subtract(w, gradients[name]["kernel"])}
      end

      profile = EXLA.profile(step, [params, wave({4, 32, 256})])
      products = for %{name: :dot, layer: layer} <- profile.events, do: layer

      assert Enum.frequencies(products) == %{"wide" => 2, "narrow" => 3}
      assert rows(profile, :transpose) == []
      assert_in_delta total(profile.layers), total(profile.operations), 0.01
      assert inspect(profile) =~ ~r/layer +time +share +calls +mostly\n.*narrow .* dot\n/s
    end

    test "gives each large piece of XLA's own work a row" do
      fun =
        &{Nx.pad(&1, 0, [{1, 1, 0}, {1, 1, 0}]), Nx.concatenate([&1, &1]),
         Nx.sum(Nx.complex(&1, 1))}

      profile = EXLA.profile(fun, [wave({300, 300})])
      assert Enum.sort(Enum.map(profile.operations, & &1.name)) == [:concatenate, :pad, :sum]
    end
  end

  defp total(rows), do: Enum.sum(Enum.map(rows, & &1.time))

  describe "profile/1" do
    test "sees a serving that was compiled before, in its own process", %{test: name} do
      [_image, kernel, weights] = arguments = arguments()

      serving =
        Nx.Serving.new(fn _opts ->
          compiled = EXLA.compile(&Nx.new_axis(network(&1, &2, &3), 0), arguments)
          &compiled.(Nx.Defn.jit_apply(fn x -> x end, [&1]), kernel, weights)
        end)

      start_supervised!({Nx.Serving, serving: serving, name: name, batch_size: 1})
      ask = fn -> numbers(Nx.Serving.batched_run(name, Nx.Batch.concatenate([hd(arguments)]))) end
      expected = ask.()

      profile = EXLA.profile(fn -> [ask.(), ask.()] end)
      assert profile.result == [expected, expected]
      assert [%{count: 14, kernel: "product"}] = rows(profile, :dot)
      assert profile.compiling == 0

      assert profile.elapsed >= profile.running and
               profile.running >= total(profile.operations) - 1
    end

    test "sees eager operations, compilations and transfers, and calls a hook once" do
      test = self()
      x = wave({37, 37})

      profile =
        EXLA.profile(fn ->
          Nx.LinAlg.qr(Nx.fft(Nx.add(x, Nx.tensor(1.0, backend: EXLA.Backend)), length: 37))
          EXLA.jit_apply(&hook(&1, fn _ -> send(test, :hook) end), [x])
        end)

      assert [%{kernel: "direct", count: 1}] = rows(profile, :add)
      assert [%{kernel: "eager", count: 1}] = rows(profile, :fft)
      assert [%{kernel: "eager", count: 1}] = rows(profile, :qr)
      assert profile.compiling > 0 and Enum.any?(profile.steps, &(&1.name == :transfers))
      assert Process.info(self(), :messages) == {:messages, [:hook]}
    end

    test "has one row for a sharded function" do
      opts = [client: :two_devices, input_shardings: [%{0 => [0]}]]
      triple = EXLA.shard_jit(&Nx.multiply(&1, 3), %Nx.Mesh{name: "mesh", shape: {2}}, opts)
      profile = EXLA.profile(fn -> triple.([[Nx.tensor([1])], [Nx.tensor([2])]]) end)
      assert [%{name: :program, count: 1}] = profile.operations
    end

    test "can be nested, and ends when its function fails or its process is killed" do
      x = wave({3})
      outer = EXLA.profile(fn -> {Nx.abs(x), EXLA.profile(fn -> Nx.negate(x) end)} end)
      assert Enum.sort(Enum.map(outer.operations, & &1.name)) == [:abs, :negate]
      assert [%{name: :negate}] = elem(outer.result, 1).operations

      assert catch_throw(EXLA.profile(fn -> throw(:up) end)) == :up
      refute EXLA.Profile.Recorder.on?()

      {_pid, ref} = spawn_monitor(fn -> EXLA.profile(fn -> Process.exit(self(), :kill) end) end)
      assert_receive {:DOWN, ^ref, _, _, :killed}
      EXLA.Case.eventually(fn -> refute EXLA.Profile.Recorder.on?() end)
    end

    test "refuses a function that takes arguments" do
      assert_raise ArgumentError, ~r/no arguments, or else its arguments in a list/, fn ->
        EXLA.profile(&Nx.exp/1)
      end
    end
  end

  test "a profile changes no result, and the search for a NaN gets through any program" do
    for seed <- 1..25 do
      program = Fuzz.Draw.for_host(Fuzz.Nx, seed)
      source = String.replace(Fuzz.Printer.source(program), "Finding", "Tools_#{seed}")
      source = String.replace(source, "EXLA.jit_apply(", "(&{&1, &2, &3}).(")

      {{{fun, args, opts}, _binding}, _unused} =
        Code.with_diagnostics(fn -> Code.eval_string(source) end)

      run = fn -> Enum.map(Tuple.to_list(EXLA.jit_apply(fun, args, opts)), &Nx.to_flat_list/1) end
      assert EXLA.profile(run).result === run.()

      spoilt = &{apply(fun, Tuple.to_list(&1)), Nx.acos(Nx.iota({3}))}

      assert_raise RuntimeError, ~r/^[\w(), ]+ (made|holds) a NaN(,| from)/, fn ->
        EXLA.jit_apply(spoilt, [List.to_tuple(args)], [debug_nans: true] ++ opts)
      end
    end
  end

  describe "a trace" do
    @describetag :tmp_dir

    defp events(path), do: path |> File.read!() |> :json.decode() |> Map.fetch!("traceEvents")

    test "has the operations one after another", %{tmp_dir: dir} do
      path = Path.join(dir, "trace.json")
      EXLA.profile(&network/3, arguments(), trace: path)

      assert {steps, operations} = Enum.split(events(path), 4)
      assert Enum.map(steps, & &1["name"]) == ~w(tracing compiling transfers running)
      assert Enum.count(operations, &(&1["name"] == "dot")) == 7

      for [first, second] <- Enum.chunk_every(operations, 2, 1, :discard),
          do: assert_in_delta(first["ts"] + first["dur"], second["ts"], 0.01)
    end

    test "has a thread for each process, and any name of a layer", %{tmp_dir: dir} do
      path = Path.join(dir, "trace.json")
      name = ~s(a "wide"\\ layer\né)

      call = fn ->
        EXLA.jit_apply(&Nx.dot(&1[name]["w"], &1[name]["w"]), [
          %{name => %{"w" => wave({64, 64})}}
        ])
      end

      EXLA.profile(fn -> call.() && Task.await(Task.async(call)) end, trace: path)

      assert [%{"args" => %{"layer" => ^name}} = first, second] =
               Enum.filter(events(path), &(&1["name"] == "dot"))

      assert first["tid"] != second["tid"]
    end
  end
end

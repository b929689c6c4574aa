# Fails unless each file of lib/ is named after the module that it defines, and uses only its own
# layer and those below. It reads the sources, so that it covers those that need Nx too.

defmodule Layout do
  # From the top. A name stands for a module of EXLA and those under it, and the longest counts.
  @layers [
    tools: ~w(Application Doctor Lists),
    nx: ~w(Backend Compat CustomCall Defn Tensors),
    eager: ~w(Direct Quantized),
    ops: ~w(Ops),
    facade: ~w(StableHLO),
    pipeline: ~w(Pipeline),
    passes: ~w(Passes),
    rewriting: ~w(Fusion Marks Panels Pass),
    builder:
      ~w(Builder Collectives Constants Control Elementwise Host Indexing Kernels Linear Reduction
         Rounding Shaping Sharding Window)
      |> Enum.map(&"StableHLO.#{&1}"),
    # A value is part of the graph. It has the name that users know it by.
    graph: ~w(Graph StableHLO.Value),
    runtime:
      ~w(BinaryBuffer Cache Captured Client Closure Description DeviceBuffer Digest DryRun Executable
         FFI Files Memory Pending Placement Pointer Profile Reloads Remote Transfer),
    nif: ~w(NIF),
    base:
      ~w(Ignored Operations Settings Sums Supervisor Target Telemetry Typespec UnknownCallbacks)
  ]

  @places for {{layer, names}, depth} <- Enum.with_index(@layers),
              name <- names,
              into: %{},
              do: {["EXLA" | String.split(name, ".")], {depth, layer}}

  @spec faults(Path.t(), String.t()) :: [String.t()]
  def faults(path, source) do
    modules =
      for [_line, name] <- Regex.scan(~r/^def(?:module|protocol) (\S+) do$/m, source), do: name

    used = source |> Code.string_to_quoted!() |> references()
    Enum.flat_map(modules, &(misplaced(path, &1) ++ upward(path, &1, used)))
  end

  defp misplaced("lib/" <> name = path, module) do
    letters = &(&1 |> String.downcase() |> String.replace("_", "") |> String.replace("/", "."))

    if letters.(module) == letters.(Path.rootname(name)),
      do: [],
      else: ["#{path} defines #{module}"]
  end

  defp upward(path, module, used) do
    case place(String.split(module, ".")) do
      nil ->
        ["#{path} is in no layer of .ci/layout.exs"]

      {depth, layer} ->
        for name <- used,
            {other_depth, other} <- [place(name)],
            other_depth < depth,
            do: "#{path} (#{layer}) uses #{Enum.join(name, ".")} (#{other}), which is above it"
    end
  end

  defp place(["Mix" | _task]), do: @places[~w(EXLA Doctor)]
  defp place(["EXLA"]), do: @places[~w(EXLA Defn)]
  defp place(name), do: Enum.find_value(length(name)..2//-1, &@places[Enum.take(name, &1)])

  # Any use of a module names it in full somewhere in the file, if only in an alias.
  defp references(code) do
    {_code, names} =
      Macro.prewalk(code, [], fn
        {{:., _, [{:__aliases__, _, [:EXLA | _] = base}, :{}]}, _, members}, names ->
          {nil, for({:__aliases__, _, member} <- members, do: base ++ member) ++ names}

        {:__aliases__, _, [:EXLA | _] = name}, names ->
          {nil, [name | names]}

        other, names ->
          {other, names}
      end)

    for name <- Enum.uniq(names), do: Enum.map(name, &Atom.to_string/1)
  end
end

# Each kind of fault has to be found, or a clean result would say nothing.
for {path, source} <- [
      {"lib/exla/graph/a.ex", "defmodule EXLA.Graph.B do\nend"},
      {"lib/exla/unplaced.ex", "defmodule EXLA.Unplaced do\nend"},
      {"lib/exla/graph/a.ex", "defmodule EXLA.Graph.A do\nalias EXLA.{Passes, Typespec}\nend"},
      {"lib/exla/passes/a.ex", "defmodule EXLA.Passes.A do\nEXLA.StableHLO.add(1, 2)\nend"}
    ],
    not match?([_fault], Layout.faults(path, source)),
    do: Mix.raise("the check of the layout overlooks the fault in:\n#{source}")

faults = Enum.flat_map(Path.wildcard("lib/**/*.ex"), &Layout.faults(&1, File.read!(&1)))
if faults != [], do: Mix.raise(Enum.join(["The layout of lib/ has faults:" | faults], "\n"))

defmodule EXLA.StableHLO do
  @moduledoc """
  Builds StableHLO programs, for `EXLA.Executable.compile/3`.

      iex> alias EXLA.{BinaryBuffer, DeviceBuffer, Executable, StableHLO, Typespec}
      iex> matrix = Typespec.tensor({:u, 8}, {2, 2})
      iex> program = StableHLO.program([matrix], fn [x] ->
      ...>   x |> StableHLO.multiply(10) |> StableHLO.sum([1])
      ...> end)
      iex> executable = Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> [[sums]] = Executable.run(executable, [[BinaryBuffer.from_binary(<<1, 2, 3, 4>>, matrix)]])
      iex> DeviceBuffer.read(sums)
      <<30, 70>>

  An operation adds itself to the program that the calling process is building, and returns an
  `EXLA.StableHLO.Value` whose typespec it has inferred. Operations mean what the StableHLO
  specification says. All of them can be called on this module, and are documented by family:

    * `EXLA.StableHLO.Constants` - constants and `iota`
    * `EXLA.StableHLO.Elementwise` - arithmetic, comparison and conversion
    * `EXLA.StableHLO.Shaping` - reshaping, broadcasting, joining and padding
    * `EXLA.StableHLO.Indexing` - slices, gather and scatter
    * `EXLA.StableHLO.Reduction` - reductions, windows and sorting
    * `EXLA.StableHLO.Linear` - products, convolution, solvers and FFT
    * `EXLA.StableHLO.Control` - loops, branches and custom calls
    * `EXLA.StableHLO.Collectives` - between replicas
    * `EXLA.StableHLO.Host` - infeed, outfeed and callbacks
  """

  alias EXLA.{Pipeline, Typespec}
  alias EXLA.StableHLO.{Builder, Collectives, Constants, Control, Elementwise, Host, Indexing}
  alias EXLA.StableHLO.{Linear, Reduction, Shaping, Value}

  @doc """
  Calls `fun` with a value for each typespec, and returns the text of a program that computes
  the value, or list of values, that it returns.

      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> EXLA.StableHLO.program([byte], fn [x] -> EXLA.StableHLO.add(x, x) end) =~ "stablehlo.add"
      true

  ## Options

    * `:donate` - `{parameter, result}` pairs of indices. A run consumes the parameter's
      buffer and reuses its memory for the result
    * `:platform` - the only platform that the program has to run on. With `:host`, large
      matrix products and softmax call EXLA's own kernels, and loops can be cancelled.
      By default the program is plain StableHLO
    * `:mesh`, `:shardings` - a mesh, and an `EXLA.StableHLO.Sharding` for each parameter. The
      program is written for whole tensors, and XLA divides it when it is compiled with a
      `:num_partitions` of the mesh's size
    * `:mesh_name` - what the program calls the mesh; `"mesh"` by default
    * `:disabled_passes` - the [passes](passes.md) to leave out; by default those of the configuration
  """
  @spec program([Typespec.t()], ([Value.t()] -> Value.t() | [Value.t()]), keyword()) :: String.t()
  def program(typespecs, fun, opts \\ []) when is_list(typespecs) and is_function(fun, 1) do
    {graph, print} = Pipeline.run(typespecs, fun, opts)
    print.(graph)
  end

  # The families are named in full, so that Mix compiles this module again when one changes.
  for module <- [
        Constants,
        Elementwise,
        Shaping,
        Indexing,
        Reduction,
        Linear,
        Control,
        Collectives,
        Host
      ],
      {name, arity} <- module.__info__(:functions) do
    arguments = Macro.generate_arguments(arity, __MODULE__)
    @doc false
    def unquote(name)(unquote_splicing(arguments)) do
      unquote(module).unquote(name)(unquote_splicing(arguments))
    rescue
      error -> reraise blame(error, unquote(name), unquote(arguments)), __STACKTRACE__
    end
  end

  defp blame(error, name, arguments) do
    explained? = is_struct(error, ArgumentError) and Exception.message(error) != "argument error"

    # An error inside a function of the caller's is the caller's own.
    if explained? or (Builder.raised_in_region?(error) and Enum.any?(arguments, &is_function/1)) do
      error
    else
      shown = Enum.map_join(arguments, ", ", &inspect(&1, limit: 10, printable_limit: 40))
      ArgumentError.exception("EXLA.StableHLO.#{name} cannot take the arguments (#{shown})")
    end
  end
end

defmodule EXLA.StableHLO.Host do
  @moduledoc """
  Operations that exchange data with Elixir while the program runs.

  They happen in the order in which they are written, also in loops and branches, whether or
  not their results are used. See [Feeds, callbacks and concurrency](concurrency.md).

      iex> alias EXLA.{Client, Executable, StableHLO, Typespec}
      iex> client = Client.fetch!(:other_host)
      iex> byte = Typespec.tensor({:u, 8}, {})
      iex> program = StableHLO.program([], fn [] ->
      ...>   [x] = StableHLO.infeed([byte])
      ...>   StableHLO.outfeed([StableHLO.add(x, 1)])
      ...> end)
      iex> run = Executable.run_async(Executable.compile(client, program), [[]])
      iex> Client.to_infeed(client, 0, [{<<41>>, byte}])
      iex> Client.from_outfeed(client, 0, [byte], self(), :answer)
      iex> {receive(do: ({:answer, data} -> data)), Executable.await(run)}
      {<<42>>, [[]]}
  """

  alias EXLA.StableHLO.{Builder, Kernels, Value}
  alias EXLA.Typespec

  @doc """
  Waits for the values of one `EXLA.Client.to_infeed/3`.

      iex> client = EXLA.Client.fetch!(:other_host)
      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.infeed([byte, byte]) end)
      iex> EXLA.Client.to_infeed(client, 0, [{<<1>>, byte}, {<<2>>, byte}])
      iex> [fed] = EXLA.Executable.run(EXLA.Executable.compile(client, program), [[]])
      iex> Enum.map(fed, &EXLA.DeviceBuffer.read/1)
      [<<1>>, <<2>>]
  """
  @spec infeed([Typespec.t()]) :: [Value.t()]
  def infeed(typespecs) when is_list(typespecs),
    do: Builder.effect(&Builder.emit(:infeed, [&1], typespecs ++ [&1.typespec]))

  @doc """
  Queues the values for `EXLA.Client.from_outfeed/5`, and returns `[]`.

      iex> client = EXLA.Client.fetch!(:other_host)
      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> executable = EXLA.Executable.compile(client, EXLA.StableHLO.program([byte], &EXLA.StableHLO.outfeed/1))
      iex> [[]] = EXLA.Executable.run(executable, [[EXLA.BinaryBuffer.from_binary(<<5>>, byte)]])
      iex> EXLA.Client.from_outfeed(client, 0, [byte], self(), :sent)
      iex> receive do: ({:sent, data} -> data)
      <<5>>
  """
  @spec outfeed([Value.t()]) :: [Value.t()]
  def outfeed(values) when is_list(values),
    do: Builder.effect(&Builder.emit(:outfeed, values ++ [&1], [&1.typespec]))

  @doc """
  Calls the function that `EXLA.Executable.run/3` is given under `name` in its `:callbacks`,
  and goes on with its results, which must have `typespecs`.

      iex> byte = EXLA.Typespec.tensor({:u, 8}, {})
      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.callback(:ask, [], [byte]) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> answer = fn [] -> [EXLA.BinaryBuffer.from_binary(<<42>>, byte)] end
      iex> [[result]] = EXLA.Executable.run(executable, [[]], callbacks: [ask: answer])
      iex> EXLA.DeviceBuffer.read(result)
      <<42>>
  """
  @spec callback(atom() | String.t(), [Value.t()], [Typespec.t()]) :: [Value.t()]
  def callback(name, operands, typespecs)
      when (is_atom(name) or is_binary(name)) and is_list(operands) and is_list(typespecs) do
    opts = [config: [name: to_string(name)], side_effect: true]

    Builder.effect(fn token ->
      Kernels.runtime(
        "exla_host_callback",
        operands ++ [token],
        typespecs ++ [token.typespec],
        opts
      )
    end)
  end
end

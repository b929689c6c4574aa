defmodule Bench.Table do
  @moduledoc """
  Times sides in turn. Each round's ratio compares neighbours in time,
  so the median of the ratios holds up on a noisy machine.
  """

  @rounds String.to_integer(System.get_env("EXLA_ROUNDS", "21"))

  @typedoc "Given a number of repetitions, returns the seconds that each took."
  @type side :: (pos_integer() -> float())
  @typedoc "A name, a target, and a function that prepares our side and the reference, if any."
  @type row :: {String.t(), {:ratio | :seconds, number()}, (pid() -> {side(), side() | nil})}
  @typedoc "What a side took in each round, or its ratios to another side."
  @type samples :: [float()]

  @spec print([row()], pid()) :: :ok
  def print(rows, jax) do
    header(["Workload", "EXLA", "Reference", "Ratio (quartiles)", "Target", "Met"])

    for {name, target, setup} <- rows,
        do: line([name | apart(fn -> jax |> setup.() |> measure(target) end)])

    :ok
  end

  @doc "Prints the head of a table. The columns after the first are aligned on the right."
  @spec header([String.t()]) :: :ok
  def header([_first | others] = columns) do
    line(columns)
    IO.puts("|---|" <> Enum.map_join(others, &if(&1 == "Met", do: "---|", else: "--:|")))
  end

  @spec line([String.Chars.t()]) :: :ok
  def line(cells), do: IO.puts("| #{Enum.join(cells, " | ")} |")

  @doc "Calls `fun` in a process of its own, so that no row collects another's garbage."
  @spec apart((-> result)) :: result when result: term()
  def apart(fun) do
    seeded = fn ->
      :rand.seed(:exsss, 1)
      fun.()
    end

    Task.await(Task.async(seeded), :infinity)
  end

  @doc "Runs a script of this folder in a VM of its own, and returns the term that it writes to a file."
  @spec in_new_vm(String.t(), [String.t()]) :: term()
  def in_new_vm(script, arguments) do
    command = ["run", "--no-compile", Path.join(__DIR__, script) | arguments]

    in_folder(fn folder ->
      file = Path.join(folder, "result")
      {output, status} = System.cmd("mix", command ++ [file], stderr_to_stdout: true)
      if status != 0, do: raise("#{Enum.join([script | arguments], " ")} failed:\n#{output}")
      file |> File.read!() |> :erlang.binary_to_term()
    end)
  end

  @doc "Gives `fun` a folder that lasts as long as it runs."
  @spec in_folder((Path.t() -> result)) :: result when result: term()
  def in_folder(fun) do
    folder = Path.join(System.tmp_dir!(), "exla-bench-#{System.pid()}")
    File.mkdir!(folder)

    try do
      fun.(folder)
    after
      File.rm_rf!(folder)
    end
  end

  @doc "The side that calls `fun`."
  @spec timed((-> term())) :: side()
  def timed(fun) do
    fn count -> elem(:timer.tc(fn -> repeat(fun, count) end, :nanosecond), 0) / 1.0e9 / count end
  end

  @doc """
  Warms the sides up, and times them in turn, for a share of the usual number of rounds. Or else give
  the `:rounds`, the `:seconds` of a turn, and the milliseconds of the `:pause` before it.
  """
  @spec in_turn([side()], number() | keyword(number())) :: [samples()]
  def in_turn(sides, share \\ 1)

  def in_turn(sides, share) when is_number(share),
    do: in_turn(sides, rounds: ceil(@rounds * share), seconds: 0.15, pause: 30)

  def in_turn(sides, rounds: rounds, seconds: seconds, pause: pause) do
    counts = Enum.map(sides, &calibrate(&1, seconds, 1))
    rounds = for _ <- 1..rounds, do: Enum.zip_with(sides, counts, &turn(&1, &2, pause))
    Enum.zip_with(rounds, & &1)
  end

  @spec median_ratio(samples(), samples()) :: float()
  def median_ratio(ours, theirs), do: median(Enum.zip_with(ours, theirs, &(&1 / &2)))

  @doc "The seconds that a repetition takes on one side alone, or the median of samples."
  @spec median(side() | samples()) :: float()
  def median(side) when is_function(side), do: median(hd(in_turn([side])))
  def median(samples), do: quantile(samples, 0.5)

  @doc "The cells for a ratio with its quartiles, its target, and whether that is met."
  @spec ratio(samples(), samples(), number() | nil) :: [String.t()]
  def ratio(ours, theirs, target) do
    ratios = Enum.zip_with(ours, theirs, &(&1 / &2))
    [low, middle, high] = quartiles(ratios)
    spread = "#{figure(middle)} (#{figure(low)}–#{figure(high)})"
    if target, do: [spread, "#{target}", verdict(middle <= target)], else: [spread, "", ""]
  end

  @doc "The median time, and its quartiles in the same unit."
  @spec spread(samples()) :: String.t()
  def spread(samples) do
    [low, middle, high] = quartiles(samples)
    {scale, _unit} = unit(middle)
    "#{duration(middle)} (#{figure(low * scale, 1)}–#{figure(high * scale, 1)})"
  end

  @spec duration(number()) :: String.t()
  def duration(seconds) do
    {scale, unit} = unit(seconds)
    "#{figure(seconds * scale, 1)} #{unit}"
  end

  @spec seconds(number()) :: String.t()
  def seconds(seconds), do: "#{figure(seconds, 1)} s"

  @spec figure(number(), non_neg_integer()) :: String.t()
  def figure(number, decimals \\ 2), do: :erlang.float_to_binary(number / 1, decimals: decimals)

  @spec verdict(boolean()) :: String.t()
  def verdict(met?), do: if(met?, do: "yes", else: "no")

  defp unit(seconds), do: if(seconds < 1.0e-3, do: {1.0e6, "µs"}, else: {1.0e3, "ms"})

  defp repeat(_fun, 0), do: :ok

  defp repeat(fun, count) do
    fun.()
    repeat(fun, count - 1)
  end

  defp measure({ours, nil}, {:seconds, limit}) do
    time = median(ours)
    [duration(time), "", "", duration(limit), verdict(time <= limit)]
  end

  defp measure({ours, theirs}, {:ratio, limit}) do
    [us, them] = in_turn([ours, theirs])
    [duration(median(us)), duration(median(them)) | ratio(us, them, limit)]
  end

  # The pause lets the other side's threads stop spinning.
  defp turn(side, count, pause) do
    Process.sleep(pause)
    side.(count)
  end

  defp calibrate(side, seconds, count) do
    side.(count)
    each = side.(count)

    if each * count < seconds / 10,
      do: calibrate(side, seconds, count * 10),
      else: ceil(seconds / each)
  end

  defp quartiles(values), do: for(q <- [0.25, 0.5, 0.75], do: quantile(values, q))
  defp quantile(values, q), do: Enum.at(Enum.sort(values), round(q * (length(values) - 1)))
end

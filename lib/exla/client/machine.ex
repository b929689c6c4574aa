defmodule EXLA.Client.Machine do
  @moduledoc false
  # What is known of the machine. Each function does without Linux's files elsewhere.

  @assumed_memory 8 * 1024 ** 3

  @doc "The bytes that the machine has, or the control group of this process if that has less."
  @spec memory() :: non_neg_integer()
  def memory, do: EXLA.NIF.system_memory() || @assumed_memory

  @spec tpu?() :: boolean()
  def tpu?, do: Path.wildcard("/dev/{accel,vfio/}{0,1,2,3,4,5,6,7,8,9}*") != []

  @doc "Where the processor's features are unknown, only the same machine counts as the same."
  @spec processor() :: term()
  def processor do
    case File.read("/proc/cpuinfo") do
      {:ok, info} ->
        ~r/^(?:model name|model|cpu family|flags|Features|CPU implementer|CPU part)\s*:.*$/m
        |> Regex.scan(info)
        |> Enum.uniq()

      {:error, _reason} ->
        {:erlang.system_info(:system_architecture), :inet.gethostname()}
    end
  end
end

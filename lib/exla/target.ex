defmodule EXLA.Target do
  @moduledoc false
  # What can be relied on where a program runs. A client has one, and it chooses the passes.

  defstruct host_memory?: false,
            kernels?: false,
            vector_math?: false,
            decompositions?: false,
            ordered_windows?: false,
            stop_flag?: false,
            wide_sums?: false,
            accelerator?: false,
            gpu_libraries?: false,
            narrow_products?: true,
            cpu_plugin?: true,
            donates?: false,
            partitions: 1,
            weights: :exact,
            thresholds: :tuned

  @typedoc """
    * `:host_memory?` - buffers lie in the VM's own memory
    * `:kernels?` - products, sorts, scans and softmax may call `native/compute`
    * `:decompositions?` - so may linear algebra
    * `:vector_math?` - the system's library computes functions such as the sine on whole vectors
    * `:ordered_windows?` - a window's elements are met in order, at no cost in speed
    * `:stop_flag?` - a program can read that its run has been cancelled
    * `:wide_sums?` - XLA's own long sums of f32 drift, and f64 is at hand for them
    * `:accelerator?` - XLA gives up precision for speed, unless it is told not to
    * `:gpu_libraries?` - XLA's compiler for GPUs gets the program, and its libraries take only some
      sorts and convolutions
    * `:narrow_products?` - 16-bit floats are multiplied as they are, and added up in f32
    * `:cpu_plugin?` - the CPU plugin may get the program, so its faults need repairs
    * `:donates?` - results of the program take over the memory of arguments
    * `:partitions` - how many devices XLA divides the program over
    * `:weights` - the form in which kernels may multiply large matrices that are arguments
    * `:thresholds` - with `:lowered`, passes take tensors that are too small to gain, so that small
      tests reach every kernel
  """
  @type t :: %__MODULE__{
          host_memory?: boolean(),
          kernels?: boolean(),
          vector_math?: boolean(),
          decompositions?: boolean(),
          ordered_windows?: boolean(),
          stop_flag?: boolean(),
          wide_sums?: boolean(),
          accelerator?: boolean(),
          gpu_libraries?: boolean(),
          narrow_products?: boolean(),
          cpu_plugin?: boolean(),
          donates?: boolean(),
          partitions: pos_integer(),
          weights: :exact | (format :: atom()),
          thresholds: :tuned | :lowered
        }

  @doc "The target of a platform. With `nil`, a program has to run on any."
  @spec new(atom()) :: t()
  def new(:host) do
    %__MODULE__{
      host_memory?: true,
      kernels?: true,
      vector_math?: true,
      decompositions?: true,
      ordered_windows?: true,
      stop_flag?: true,
      wide_sums?: true,
      narrow_products?: false
    }
  end

  def new(:cuda), do: %{new(:rocm) | decompositions?: true}
  def new(:rocm), do: %{new(:tpu) | gpu_libraries?: true}
  def new(:tpu), do: %__MODULE__{cpu_plugin?: false, accelerator?: true}

  def new(_any_plugin), do: %__MODULE__{}

  @doc "XLA cannot divide a kernel's call or a whole window, and would run it on every device."
  @spec sharded(t(), pos_integer()) :: t()
  def sharded(target, partitions \\ 1) do
    kept = ~w(cpu_plugin? stop_flag? wide_sums? accelerator? gpu_libraries? thresholds)a
    struct!(%__MODULE__{partitions: partitions}, Map.take(target, kept))
  end

  @doc "The size from which a rewrite is made: where it pays, or the `lowest` that it is right for."
  @spec least(t(), non_neg_integer(), non_neg_integer()) :: non_neg_integer()
  def least(target, tuned, lowest \\ 1)
  def least(%{thresholds: :tuned}, tuned, _lowest), do: tuned
  def least(%{thresholds: :lowered}, _tuned, lowest), do: lowest

  @doc "What tells a kernel to lower its own thresholds too."
  @spec kernel_config(t()) :: keyword(true)
  def kernel_config(target), do: if(target.thresholds == :lowered, do: [lowered: true], else: [])

  @doc "For a program that leaves as text, but keeps the host's linear algebra."
  @spec exported(t()) :: t()
  def exported(target), do: %__MODULE__{decompositions?: target.kernels?}
end

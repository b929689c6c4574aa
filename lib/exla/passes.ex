defmodule EXLA.Passes do
  @moduledoc false
  # Which passes a target gets, and in what order. docs/passes.md says what each is for.

  alias EXLA.{Graph, Passes, Target}

  # Each has its name, its module, and the ability of the target that calls for it.
  @choices [
    {:unchanged_state, Passes.UnchangedState, :any},
    {:repeated_rows, Passes.RepeatedRows, :any},
    {:sliced_products, Passes.SlicedProducts, :cpu_plugin?},
    {:powers, Passes.Powers, :any},
    {:transposed_products, Passes.TransposedProducts, :cpu_plugin?},
    {:channels_last, Passes.ChannelsLast, :cpu_plugin?},
    {:depthwise_convolutions, Passes.DepthwiseConvolutions, :kernels?},
    {:grouped_convolutions, Passes.GroupedConvolutions, :kernels?},
    {:kernel_gradients, Passes.KernelGradients, :kernels?},
    {:transposed_convolutions, Passes.TransposedConvolutions, :kernels?},
    {:plain_convolutions, Passes.PlainConvolutions, :cpu_plugin?},
    {:pointwise_convolutions, Passes.PointwiseConvolutions, :kernels?},
    {:transposes, Passes.Transposes, :cpu_plugin?},
    {:attention, Passes.Attention, :kernels?},
    {:softmax, Passes.Softmax, :kernels?},
    {:dense_convolutions, Passes.DenseConvolutions, :kernels?},
    {:products, Passes.Products, :kernels?},
    {:rows, Passes.Rows, :kernels?},
    {:matvec, Passes.Matvec, :kernels?},
    {:matmul, Passes.Matmul, :kernels?},
    {:sort, Passes.Sort, :kernels?},
    {:radix_sorts, Passes.RadixSorts, :gpu_libraries?},
    {:scan, Passes.Scan, :kernels?},
    {:narrow_products, Passes.NarrowProducts, :narrow_products?},
    {:reduce_in_order, Passes.ReduceInOrder, :any},
    {:window_in_order, Passes.WindowInOrder, :any},
    {:long_sums, Passes.LongSums, :wide_sums?},
    {:reduce, Passes.Reduce, :kernels?},
    {:pool, Passes.Pool, :kernels?}
  ]

  @tidying [
    {:common_values, Passes.CommonValues, :any},
    {:flat_products, Passes.FlatProducts, :cpu_plugin?},
    {:matrix_transposes, Passes.MatrixTransposes, :kernels?},
    {:plain_broadcasts, Passes.PlainBroadcasts, :cpu_plugin?},
    {:reshapes, Passes.Reshapes, :cpu_plugin?},
    {:branch_updates, Passes.BranchUpdates, :cpu_plugin?},
    {:early_reads, Passes.EarlyReads, :cpu_plugin?},
    {:narrow_lookups, Passes.NarrowLookups, :cpu_plugin?},
    {:narrow_updates, Passes.NarrowUpdates, :kernels?}
  ]

  @repairs [
    {:accuracy, Passes.Accuracy, :any},
    {:full_precision, Passes.FullPrecision, :accelerator?},
    {:refined_quotients, Passes.RefinedQuotients, :gpu_libraries?},
    {:kept_roundings, Passes.KeptRoundings, :accelerator?},
    {:atan2_origin, Passes.Atan2Origin, :cpu_plugin?},
    {:known_nan, Passes.KnownNan, :cpu_plugin?},
    {:scalar_branches, Passes.ScalarBranches, :any},
    {:complex_convolutions, Passes.ComplexConvolutions, :gpu_libraries?},
    {:huge_windows, Passes.HugeWindows, :any},
    {:dilated_batch_groups, Passes.DilatedBatchGroups, :gpu_libraries?},
    {:reduction_loops, Passes.ReductionLoops, :any},
    {:negative_padding, Passes.NegativePadding, :any},
    {:padded_windows, Passes.PaddedWindows, :cpu_plugin?},
    {:clamped_starts, Passes.ClampedStarts, :gpu_libraries?},
    {:overlapping_updates, Passes.OverlappingUpdates, :cpu_plugin?},
    {:empty_products, Passes.EmptyProducts, :cpu_plugin?},
    {:sub_byte, Passes.SubByte, :any},
    {:opaque_constants, Passes.OpaqueConstants, :any}
  ]

  # Repairs write loops too, so these come last.
  @closing [{:stoppable_loops, Passes.StoppableLoops, :stop_flag?}]

  # `:xla_options` are the repairs that `EXLA.Executable` applies.
  @names Enum.map(@choices ++ @tidying ++ @repairs ++ @closing, &elem(&1, 0)) ++
           [:xla_options, :repairs]

  @doc "All that `:disabled_passes` may hold."
  @spec names() :: [atom()]
  def names, do: @names

  @spec run(Graph.t(), Target.t(), [atom()], (atom(), Graph.t() -> term()) | nil) :: Graph.t()
  def run(graph, target, disabled, observer) do
    check!(disabled)
    repairs = if :repairs in disabled, do: [], else: @repairs

    chosen = fn passes ->
      for {name, module, ability} <- passes,
          name not in disabled and (ability == :any or Map.fetch!(target, ability)),
          do: {name, module}
    end

    passes =
      chosen.(@choices) ++
        [{:composites, Passes.Composites} | chosen.(@tidying ++ repairs ++ @closing)]

    Enum.reduce(passes, graph, fn {name, module}, before ->
      graph = module.run(before, target)
      if observer && graph != before, do: observer.(name, graph)
      graph
    end)
  end

  defp check!(disabled) do
    unless is_list(disabled) and Enum.all?(disabled, &(&1 in @names)) do
      raise ArgumentError,
            "expected :disabled_passes to be a list of #{inspect(@names)}, got: #{inspect(disabled)}"
    end
  end
end

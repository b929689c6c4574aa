defmodule EXLA.Passes do
  @moduledoc false
  # Which passes a target gets, and in what order. docs/passes.md says what each is for.

  alias EXLA.{Graph, Ignored, Target}
  alias EXLA.Passes.{Control, Convolutions, Kernels, Layout, Loops, Reductions, Repairs, Simplify}

  @typedoc "Is called with the name of each pass that changed the graph, and the new graph."
  @type observer :: (atom(), Graph.t() -> term())

  # A stage is a folder. A pass has its name, its module, and the ability of the target that calls for it.
  @stages [
    # Less to compute. These come first, since they know only plain operations.
    simplify: [
      # Every later pass needs to see where a value in a loop comes from.
      {:unchanged_state, Simplify.UnchangedState, :any},
      # It knows a loop by all of its state, so it comes before `:unused_state`.
      {:random_bits, Simplify.RandomBits, :kernels?},
      {:truths, Simplify.Truths, :any},
      {:grouped_heads, Simplify.GroupedHeads, :kernels?},
      {:repeated_rows, Simplify.RepeatedRows, :any},
      {:sliced_products, Simplify.SlicedProducts, :cpu_plugin?},
      {:powers, Simplify.Powers, :any},
      # It knows a square as a product.
      {:norms, Simplify.Norms, :kernels?},
      {:contractions, Simplify.Contractions, :kernels?},
      {:transposed_products, Simplify.TransposedProducts, :cpu_plugin?}
    ],

    # Less work in each step, above all in the loops that Nx writes for gradients.
    loops: [
      {:replayed_loops, Loops.ReplayedLoops, :any},
      {:unused_state, Loops.UnusedState, :any},
      # A gradient that is only summed after the loop now passes through it.
      {:unchanged_state, Simplify.UnchangedState, :any},
      {:invariants, Loops.Invariants, :cpu_plugin?}
    ],

    # The first that fits takes a convolution. They leave dense ones and products for the next stage.
    convolutions: [
      {:channels_last, Convolutions.ChannelsLast, :cpu_plugin?},
      {:depthwise_convolutions, Convolutions.DepthwiseConvolutions, :kernels?},
      {:grouped_convolutions, Convolutions.GroupedConvolutions, :kernels?},
      {:kernel_gradients, Convolutions.KernelGradients, :kernels?},
      {:transposed_convolutions, Convolutions.TransposedConvolutions, :kernels?},
      {:plain_convolutions, Convolutions.PlainConvolutions, :cpu_plugin?},
      {:pointwise_convolutions, Convolutions.PointwiseConvolutions, :kernels?},
      # The passes above put transposes around what they rewrite.
      {:transposes, Convolutions.Transposes, :cpu_plugin?}
    ],

    # No pass looks into a call, so the one that takes the most operations goes first.
    kernels: [
      {:attention, Kernels.Attention, :kernels?},
      {:softmax, Kernels.Softmax, :kernels?},
      {:dense_convolutions, Kernels.DenseConvolutions, :kernels?},
      {:products, Kernels.Products, :kernels?},
      {:rows, Kernels.Rows, :kernels?},
      {:sort, Kernels.Sort, :kernels?},
      {:radix_sorts, Kernels.RadixSorts, :gpu_libraries?},
      {:scan, Kernels.Scan, :kernels?},
      {:fourier, Kernels.Fourier, :kernels?},
      {:triangular_systems, Kernels.TriangularSystems, :kernels?},
      {:narrow_products, Kernels.NarrowProducts, :narrow_products?}
    ],

    # The reductions and windows that no fused kernel has taken.
    reductions: [
      # It writes windows, which the next pass keeps in order.
      {:reduce_in_order, Reductions.ReduceInOrder, :any},
      {:window_in_order, Reductions.WindowInOrder, :any},
      {:reduce, Reductions.Reduce, :kernels?},
      {:segment_sums, Reductions.SegmentSums, :kernels?},
      # It shortens the sums of windows that `:pool` may take.
      {:long_sums, Reductions.LongSums, :wide_sums?},
      {:pool_gradients, Reductions.PoolGradients, :kernels?},
      {:pool, Reductions.Pool, :kernels?}
    ],

    # Fewer copies in what is left to XLA. These forms would hide the patterns of the stages above.
    layout: [
      {:quantized_uses, Layout.QuantizedUses, :any},
      # From here on, the graph is plain StableHLO.
      {:composites, Layout.Composites, :required},
      {:common_values, Layout.CommonValues, :any},
      {:flat_products, Layout.FlatProducts, :cpu_plugin?},
      {:matrix_transposes, Layout.MatrixTransposes, :kernels?},
      {:plain_broadcasts, Layout.PlainBroadcasts, :cpu_plugin?},
      # It merges the reshapes that the passes above leave.
      {:reshapes, Layout.Reshapes, :cpu_plugin?},
      {:branch_updates, Layout.BranchUpdates, :cpu_plugin?},
      {:early_reads, Layout.EarlyReads, :cpu_plugin?},
      {:narrow_lookups, Layout.NarrowLookups, :cpu_plugin?},
      # The passes for updates above would not know its call for one.
      {:narrow_updates, Layout.NarrowUpdates, :kernels?},
      {:untouched_zeros, Layout.UntouchedZeros, :kernels?},
      {:joins, Layout.Joins, :kernels?},
      {:sibling_products, Layout.SiblingProducts, :kernels?},
      {:elementwise_loops, Layout.ElementwiseLoops, :kernels?},
      {:long_chains, Layout.LongChains, :kernels?},
      # No later pass may give a folded matrix another reader.
      {:folded_rows, Layout.FoldedRows, :kernels?}
    ],

    # XLA's faults. Any earlier pass may write an operation that has one, or simplify a repair away.
    repairs: [
      # Its formulas have quotients and exponentials, which need repairs themselves.
      {:accuracy, Repairs.Accuracy, :any},
      {:full_precision, Repairs.FullPrecision, :accelerator?},
      {:kept_steps, Repairs.KeptSteps, :accelerator?},
      {:refined_quotients, Repairs.RefinedQuotients, :gpu_libraries?},
      {:kept_roundings, Repairs.KeptRoundings, :accelerator?},
      {:atan2_origin, Repairs.Atan2Origin, :any},
      {:lowest_integer, Repairs.LowestInteger, :any},
      {:known_nan, Repairs.KnownNan, :cpu_plugin?},
      # It spares some reductions the loops of `:reduction_loops`.
      {:scalar_branches, Repairs.ScalarBranches, :any},
      {:complex_convolutions, Repairs.ComplexConvolutions, :gpu_libraries?},
      {:huge_windows, Repairs.HugeWindows, :any},
      {:dilated_batch_groups, Repairs.DilatedBatchGroups, :gpu_libraries?},
      # Its loops have slices and updates, which the repairs below have to see.
      {:reduction_loops, Repairs.ReductionLoops, :any},
      {:negative_padding, Repairs.NegativePadding, :any},
      {:padded_windows, Repairs.PaddedWindows, :cpu_plugin?},
      {:overlapping_updates, Repairs.OverlappingUpdates, :cpu_plugin?},
      {:empty_products, Repairs.EmptyProducts, :cpu_plugin?},
      {:trip_counts, Repairs.TripCounts, :any},
      {:sub_byte, Repairs.SubByte, :any},
      # Every other repair may write constants.
      {:opaque_constants, Repairs.OpaqueConstants, :any}
    ],

    # Repairs write loops too, so this comes last.
    control: [{:stoppable_loops, Control.StoppableLoops, :stop_flag?}]
  ]

  @passes Enum.concat(Keyword.values(@stages))
  @repairs Enum.map(@stages[:repairs], &elem(&1, 0))

  # `:xla_options` are the repairs that `EXLA.Executable` applies.
  @names for({name, _module, ability} <- @passes, ability != :required, uniq: true, do: name) ++
           [:xla_options, :repairs]

  # Passes that no longer exist, each with the one that does its work.
  @retired %{matmul: :products, matvec: :products}

  @doc "All that `:disabled_passes` may hold."
  @spec names() :: [atom()]
  def names, do: @names

  @doc "Those that only save time or memory."
  @spec for_speed() :: [atom()]
  def for_speed do
    others = ~w(reduce_in_order window_in_order long_sums stoppable_loops xla_options repairs)a
    @names -- (others ++ @repairs)
  end

  @spec run(Graph.t(), Target.t(), [atom()], observer() | nil) :: Graph.t()
  def run(graph, target, disabled, observer) do
    disabled = disabled |> expand!() |> keep_needed(graph, target)

    for {name, module, ability} <- @passes,
        name not in disabled and (ability in [:any, :required] or Map.fetch!(target, ability)),
        reduce: graph do
      before ->
        graph = module.run(before, target)
        if observer && graph != before, do: observer.(name, graph)
        graph
    end
  end

  defp expand!(disabled) do
    unless is_list(disabled) and Enum.all?(disabled, &(&1 in @names or is_map_key(@retired, &1))) do
      raise ArgumentError,
            "expected :disabled_passes to be a list of #{inspect(@names)}, got: #{inspect(disabled)}"
    end

    for {name, successor} <- Map.take(@retired, disabled) do
      Ignored.once(
        "EXLA ignores #{inspect(name)} in :disabled_passes, since that pass no longer exists. " <>
          "Name #{inspect(successor)} instead"
      )
    end

    if :repairs in disabled, do: @repairs ++ disabled, else: disabled
  end

  # Without `:unchanged_state`, weights that a loop or a branch carries are not seen to be arguments.
  defp keep_needed(disabled, graph, target) do
    if :unchanged_state in disabled and target.weights != :exact and target.kernels? and
         (:while in graph.names or :if in graph.names) do
      Ignored.once(
        "EXLA keeps the pass :unchanged_state on, since weights: #{inspect(target.weights)} " <>
          "needs it in a loop or a branch. Leave out :weights to turn it off"
      )

      Enum.reject(disabled, &(&1 == :unchanged_state))
    else
      disabled
    end
  end
end

defmodule EXLA.Operations do
  @moduledoc false
  # What each operation of a graph is. The builder's functions, the lowering of Nx's operations, the
  # eager steps, the formulas and the passes all read this table when they are compiled.

  @typedoc """
  Of operations on each element:

    * `:elementwise` - each element of the result depends only on those in its place
    * `:chlo` - it is of the CHLO dialect, not of StableHLO
    * `:inexact` - two right implementations may differ in the last bits of a float
    * `:exponential` - XLA computes it through its own `exp`
    * `:real_result` - the result is real for a complex operand
    * `:width_dependent` - an integer gives another result once it has been widened

  Of the others:

    * `:moves` - the result is a strided view of the operand
    * `:reads_part` - it touches only the elements that it returns
    * `:scalar_function` - its regions are functions of scalars
    * `:called` - even on scalars, XLA calls its runtime or a function for it
    * `:unfused` - XLA fuses it with no other
    * `:costly` - it may take long, and XLA writes its result to memory
    * `:superlinear` - its work may grow faster than its operands
    * `:collective` - devices wait for each other in it
  """
  @type trait :: atom()

  @typedoc "The nanoseconds that an element takes in an eager step, for the types that have one."
  @type costs :: [floats: pos_integer(), integers: pos_integer()]

  @typedoc "An operation on one or two operands of one type, which needs no attributes."
  @type arithmetic :: %{
          name: atom(),
          builder: atom(),
          arity: 1 | 2,
          example: {operands :: [number()], result :: number()},
          nx: [{atom(), costs()}],
          formula: pos_integer() | nil,
          traits: [trait()]
        }

  any = [floats: 1, integers: 1]
  libm = [floats: 25]

  # The name; the operands and the result of its example; the operations of Nx that it computes; its
  # traits. `:formula` is its code in `EXLA.Fusion.Formula`, which stored programs hold.
  # `:builder` is its function in `EXLA.StableHLO`, if that has another name.
  arithmetic = [
    {:negate, [2], -2, [negate: any], formula: 8},
    {:abs, [-2.0], 2.0, [abs: any], [:real_result, formula: 9]},
    {:real, [-2.0], -2.0, [real: []], [:real_result]},
    {:imag, [2.0], 0.0, [imag: []], [:real_result]},
    {:sign, [-7], -1, [sign: any], []},
    {:ceil, [1.5], 2.0, [ceil: [floats: 5]], []},
    {:floor, [1.5], 1.0, [floor: [floats: 5]], []},
    {:round_nearest_afz, [2.5], 3.0, [round: [floats: 5]], []},
    {:round_nearest_even, [2.5], 2.0, [], []},
    {:sqrt, [0.5], 0.707, [sqrt: [floats: 3]], formula: 10},
    {:rsqrt, [0.5], 1.414, [rsqrt: [floats: 8]], [:inexact, formula: 11]},
    {:cbrt, [0.5], 0.794, [cbrt: libm], [:inexact]},
    {:exponential, [0.5], 1.649, [exp: libm], [:inexact, :exponential, formula: 12]},
    {:exponential_minus_one, [0.5], 0.649, [expm1: libm], [:inexact, :exponential]},
    {:log, [0.5], -0.693, [log: libm], [:inexact, formula: 25]},
    {:log_plus_one, [0.5], 0.405, [log1p: libm], [:inexact]},
    {:logistic, [0.5], 0.622, [sigmoid: libm], [:inexact, :exponential, formula: 13]},
    {:sine, [0.5], 0.479, [sin: libm], [:inexact]},
    {:cosine, [0.5], 0.878, [cos: libm], [:inexact]},
    {:tan, [0.5], 0.546, [tan: libm], [:inexact]},
    {:tanh, [0.5], 0.462, [tanh: libm], [:inexact, formula: 14]},
    {:acos, [0.5], 1.047, [acos: libm], [:chlo, :inexact]},
    {:asin, [0.5], 0.524, [asin: libm], [:chlo, :inexact]},
    {:atan, [0.5], 0.464, [atan: libm], [:chlo, :inexact]},
    {:cosh, [0.5], 1.128, [cosh: libm], [:chlo, :inexact, :exponential]},
    {:sinh, [0.5], 0.521, [sinh: libm], [:chlo, :inexact, :exponential]},
    {:acosh, [2.0], 1.317, [acosh: libm], [:chlo, :inexact]},
    {:asinh, [0.5], 0.481, [asinh: libm], [:chlo, :inexact]},
    {:atanh, [0.5], 0.549, [atanh: libm], [:chlo, :inexact]},
    {:erf, [0.5], 0.52, [erf: libm], [:chlo, :inexact, formula: 15]},
    {:erfc, [0.5], 0.48, [erfc: libm], [:chlo, :inexact, :exponential]},
    {:erf_inv, [0.5], 0.477, [erf_inv: [floats: 120]], [:chlo, :inexact, formula: 28]},
    {:popcnt, [7], 3, [population_count: [integers: 3]], [:width_dependent]},
    {:count_leading_zeros, [1], 31, [count_leading_zeros: [integers: 3]], [:width_dependent]},
    {:not, [0], -1, [bitwise_not: [integers: 1]], builder: :bitwise_not},
    {:add, [7, 2], 9, [add: any], formula: 2},
    {:subtract, [7, 2], 5, [subtract: any], formula: 3},
    {:multiply, [7, 2], 14, [multiply: any], formula: 4},
    {:divide, [-7, 2], -3, [divide: [floats: 2], quotient: [integers: 10]], formula: 5},
    {:remainder, [-7, 2], -1, [remainder: [floats: 40, integers: 10]], [:inexact]},
    {:power, [7, 2], 49, [pow: [floats: 70, integers: 40]], [:inexact]},
    {:maximum, [7, 2], 7, [max: any], formula: 6},
    {:minimum, [7, 2], 2, [min: any], formula: 7},
    {:atan2, [1.0, 1.0], 0.785, [atan2: [floats: 40]], [:inexact]},
    {:shift_left, [7, 2], 28, [left_shift: [integers: 2]], []},
    {:shift_right_arithmetic, [-8, 2], -2, [right_shift: [integers: 2]], [:width_dependent]},
    {:shift_right_logical, [-1, 28], 15, [], [:width_dependent]},
    {:and, [6, 3], 2, [bitwise_and: [integers: 1]], builder: :bitwise_and},
    {:or, [6, 3], 7, [bitwise_or: [integers: 1]], builder: :bitwise_or},
    {:xor, [6, 3], 5, [bitwise_xor: [integers: 1]], builder: :bitwise_xor}
  ]

  # These have builders of their own. An operation that has no trait needs no row.
  others = [
    bitcast_convert: [:elementwise],
    clamp: [:elementwise],
    compare: [:elementwise],
    complex: [:elementwise],
    convert: [:elementwise],
    is_finite: [:elementwise],
    select: [:elementwise],
    broadcast_in_dim: [:moves],
    reshape: [:moves],
    transpose: [:moves],
    slice: [:reads_part],
    dynamic_slice: [:reads_part],
    gather: [:reads_part, :called],
    map: [:scalar_function, :called],
    reduce: [:scalar_function, :called, :costly],
    reduce_window: [:scalar_function, :called, :costly, :superlinear],
    select_and_scatter: [:scalar_function, :called, :costly, :superlinear],
    scatter: [:scalar_function, :called, :unfused, :costly],
    sort: [:scalar_function, :called, :unfused, :costly, :superlinear],
    top_k: [:chlo, :unfused],
    dot_general: [:called, :unfused, :costly],
    convolution: [:called, :unfused, :costly, :superlinear],
    fft: [:unfused, :costly, :superlinear],
    cholesky: [:unfused, :costly, :superlinear],
    triangular_solve: [:unfused, :costly, :superlinear],
    custom_call: [:called, :unfused, :superlinear],
    if: [:called, :unfused],
    while: [:called, :unfused],
    all_gather: [:collective],
    all_reduce: [:collective],
    all_to_all: [:collective],
    collective_permute: [:collective],
    reduce_scatter: [:collective]
  ]

  @arithmetic (for {name, operands, result, nx, more} <- arithmetic do
                 {traits, settings} = Enum.split_with(more, &is_atom/1)

                 %{
                   name: name,
                   builder: settings[:builder] || name,
                   arity: length(operands),
                   example: {operands, result},
                   nx: nx,
                   formula: settings[:formula],
                   traits: [:elementwise | traits]
                 }
               end)

  @traits Enum.map(@arithmetic, &{&1.name, &1.traits}) ++ others

  @spec arithmetic() :: [arithmetic()]
  def arithmetic, do: @arithmetic

  @doc "The builder's function for each operation of Nx that is arithmetic on so many operands."
  @spec builders(1 | 2) :: %{atom() => atom()}
  def builders(arity) do
    for %{arity: ^arity} = row <- @arithmetic,
        {nx, _costs} <- row.nx,
        into: %{},
        do: {nx, row.builder}
  end

  @doc "The names of the operations that have a trait."
  @spec with_trait(trait()) :: [atom(), ...]
  def with_trait(trait) do
    with [] <- for({name, traits} <- @traits, trait in traits, do: name),
         do: raise(ArgumentError, "no operation has the trait #{inspect(trait)}")
  end
end

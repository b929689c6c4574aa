defmodule EXLA.Graph.Syntax do
  @moduledoc false
  # How MLIR spells types, attributes and literals.

  import Bitwise

  alias EXLA.Typespec

  @typedoc "Booleans, numbers and lists of integers are written as such; `{:mlir, text}` as it is."
  @type attribute :: boolean() | number() | [integer()] | String.t() | {:mlir, iodata()}
  @type real :: number() | :infinity | :neg_infinity | :nan
  @type scalar :: real() | boolean() | {real(), real()}

  # The bits of the infinity and of a NaN. E4M3FN has no infinity, so its largest value stands in.
  @non_finite %{
    {:f, 8} => {0x7C, 0x7E},
    {:f8_e4m3fn, 8} => {0x7E, 0x7F},
    {:f, 16} => {0x7C00, 0x7E00},
    {:bf, 16} => {0x7F80, 0x7FC0},
    {:f, 32} => {0x7F80_0000, 0x7FC0_0000},
    {:f, 64} => {0x7FF0 <<< 48, 0x7FF8 <<< 48}
  }

  @spec type(Typespec.t()) :: iodata()
  def type(%Typespec{type: :token}), do: "!stablehlo.token"

  def type(%Typespec{type: type, shape: shape}),
    do: ["tensor<", dims(Tuple.to_list(shape)), element(type), ?>]

  defp dims([dim | dims]), do: [Integer.to_string(dim), ?x | dims(dims)]
  defp dims([]), do: []

  for {kind, bits} = type <- Typespec.types() do
    text =
      case type do
        {:pred, 8} -> "i1"
        {:f, 8} -> "f8E5M2"
        {:f8_e4m3fn, 8} -> "f8E4M3FN"
        {:c, _} -> "complex<f#{div(bits, 2)}>"
        {:s, _} -> "i#{bits}"
        {:u, _} -> "ui#{bits}"
        _float -> "#{kind}#{bits}"
      end

    defp element(unquote(type)), do: unquote(text)
  end

  @spec dictionary([{atom() | String.t(), attribute()}]) :: iolist()
  def dictionary(attributes) do
    entry = fn
      {name, value} when is_atom(name) -> [Atom.to_string(name), " = ", attribute(value)]
      {name, value} -> [string(name), " = ", attribute(value)]
    end

    [?{, Enum.map_intersperse(attributes, ", ", entry), ?}]
  end

  @spec attribute(attribute()) :: iodata()
  def attribute({:mlir, text}), do: text
  def attribute(boolean) when is_boolean(boolean), do: Atom.to_string(boolean)
  def attribute(integer) when is_integer(integer), do: [Integer.to_string(integer), " : i64"]
  def attribute(float) when is_float(float), do: [Float.to_string(float), " : f64"]
  def attribute(text) when is_binary(text), do: string(text)
  def attribute([]), do: "array<i64>"
  def attribute(list) when is_list(list), do: ["array<i64: ", integers(list), ?>]

  @doc "A string literal, with every byte that could end or confuse it escaped."
  @spec string(binary()) :: iolist()
  def string(text) do
    escape = fn
      byte when byte in 32..126 and byte not in [?", ?\\] -> byte
      byte -> [?\\, Base.encode16(<<byte>>)]
    end

    [?", for(<<byte <- text>>, do: escape.(byte)), ?"]
  end

  @doc "A reference to a symbol, in quotes only if it needs them."
  @spec symbol(String.t()) :: iolist()
  def symbol(name),
    do: [?@, if(name =~ ~r/\A[a-zA-Z_][a-zA-Z0-9_]*\z/, do: name, else: string(name))]

  @doc "An enumeration, such as `#stablehlo<fft_type FFT>`."
  @spec enum(String.t(), atom()) :: iolist()
  def enum(kind, member), do: ["#stablehlo<", kind, ?\s, String.upcase(word!(member), :ascii), ?>]

  @doc "A structure of dimension numbers, such as `#stablehlo.dot<...>`."
  @spec numbers(String.t(), keyword(integer() | [integer()])) :: iolist()
  def numbers(kind, fields) do
    field = fn
      {name, list} when is_list(list) -> [word!(name), " = [", integers(list), ?]]
      {name, integer} -> [word!(name), " = ", Integer.to_string(integer)]
    end

    ["#stablehlo.", kind, ?<, Enum.map_intersperse(fields, ", ", field), ?>]
  end

  @spec matrix([[integer()]], pos_integer()) :: iolist()
  def matrix(rows, width) do
    text = Enum.map_intersperse(rows, ", ", &[?[, integers(&1), ?]])
    elements = if rows == [], do: [], else: [?[, text, ?]]
    ["dense<", elements, "> : tensor<#{length(rows)}x#{width}xi64>"]
  end

  @doc "The elements of a constant."
  @spec dense({:splat, scalar()} | {:bytes, binary()}, Typespec.t()) :: iolist()
  def dense(contents, typespec),
    do: ["dense<", elements(contents, typespec.type), "> : ", type(typespec)]

  defp elements({:splat, scalar}, type), do: literal(scalar, type)
  defp elements({:bytes, ""}, _type), do: []
  defp elements({:bytes, data}, _type), do: ["\"0x", Base.encode16(data), ?"]

  defp literal(scalar, _type) when is_boolean(scalar), do: Atom.to_string(scalar)
  defp literal(scalar, _type) when is_integer(scalar), do: Integer.to_string(scalar)
  defp literal(scalar, _type) when is_float(scalar), do: Float.to_string(scalar)

  defp literal({re, im}, {:c, bits}),
    do: [?(, literal(re, {:f, div(bits, 2)}), ?,, literal(im, {:f, div(bits, 2)}), ?)]

  defp literal(scalar, {_kind, bits} = type) do
    {infinity, nan} = @non_finite[type]
    patterns = %{infinity: infinity, neg_infinity: infinity ||| 1 <<< (bits - 1), nan: nan}
    "0x" <> Integer.to_string(patterns[scalar], 16)
  end

  # MLIR has no way to quote these.
  defp word!(atom) do
    word = Atom.to_string(atom)

    if word?(word),
      do: word,
      else: raise(ArgumentError, "#{inspect(atom)} is not a name that StableHLO has")
  end

  defp word?(<<byte, rest::binary>>), do: (byte in ?a..?z or byte == ?_) and word?(rest)
  defp word?(""), do: true

  defp integers(list), do: Enum.map_intersperse(list, ", ", &Integer.to_string/1)
end

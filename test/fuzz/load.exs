# Loads the fuzzer, each file after those that it uses, and keeps the code for its child VMs.
nx = if Code.ensure_loaded?(EXLA.Backend), do: ~w(nx/backends nx/evaluator nx), else: []

files =
  ~w(number radius tensor program quantizing printer layer single reach repeat bounds/elementwise
     bounds/accumulation bounds/sums bounds/narrowing bounds direct reference draw/data draw/scope
     draw/elementwise draw/shaping draw/indexing draw/reducing draw/linear draw/control draw/layers
     draw/ciphers draw/pools draw/big draw/convolutions draw/updates draw/serving draw/training
     draw/corners draw ops/signature ops check
     child shrink inventory fuzz) ++ nx

modules = Enum.flat_map(files, &Code.require_file("#{&1}.exs", __DIR__))
:persistent_term.put({EXLA.Fuzz, :modules}, modules)

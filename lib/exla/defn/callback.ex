defmodule EXLA.Defn.Callback do
  @moduledoc false
  # What a compiled function asks of the host. It is cached with the program, so it holds
  # templates and no expressions. The hooks and the arguments of a run are bound to it later.

  alias EXLA.{BinaryBuffer, Compat, DeviceBuffer, Tensors}
  alias EXLA.Defn.{Nans, Nodes}
  alias Nx.Defn.{Composite, Expr}
  alias Nx.Tensor, as: T

  @type t :: call() | {:input, non_neg_integer()} | :nan
  @type call ::
          {:hook, atom() | function(), Nx.Container.t()}
          | {:runtime_call, function(), keyword(), Nx.Container.t(), Nx.Container.t()}

  @spec of(T.t(), map()) :: call()
  def of(%T{data: %Expr{op: :runtime_call, args: [input, fun, out, opts]}}, _hooks),
    do: {:runtime_call, fun, opts, templates(input), out}

  def of(hook, hooks),
    do: {:hook, Nodes.callback(hook, hooks), templates(Compat.hook(hook).shown)}

  defp templates(container), do: Composite.traverse(container, &Tensors.template(Expr.tensor(&1)))

  @doc "The function for `EXLA.Executable.run/3`. It is copied to another process, so it captures little."
  @spec bind(t(), tuple(), map()) :: ([BinaryBuffer.t()] -> term())
  def bind({:hook, name, template}, args, hooks) when is_atom(name),
    do: bind({:hook, hooks[name], template}, args, hooks)

  def bind({:hook, fun, template}, _args, _hooks), do: &fun.(tensors(template, &1))

  def bind({:runtime_call, fun, opts, template, out}, _args, _hooks) do
    fn operands ->
      result = fun.(tensors(template, operands), opts)

      unless matches?(out, result) do
        raise "expected the runtime_call function to match the given output template " <>
                "#{inspect(out)}, got: #{inspect(result)}"
      end

      for leaf <- Composite.flatten_list([result]), do: Tensors.binary_buffer(Nx.to_tensor(leaf))
    end
  end

  def bind(:nan, _args, _hooks), do: &Nans.alarm/1

  def bind({:input, index}, args, _hooks) do
    arg = elem(args, index)

    fn [] ->
      with %DeviceBuffer{typespec: typespec} = buffer <- Tensors.operand(arg.()),
           do: BinaryBuffer.from_binary(DeviceBuffer.read(buffer), typespec)
    end
  end

  defp tensors(template, operands), do: Tensors.fill(template, operands, &Tensors.with_binary/2)

  defp matches?(template, result) do
    Nx.compatible?(template, result)
  rescue
    Protocol.UndefinedError -> false
  end
end

Code.require_file("peer.exs", __DIR__)

defmodule Bench.Runtimes do
  @moduledoc "Installs the peers on first use, and makes their model files."

  alias Bench.Peer

  # PyTorch's wheel would bring gigabytes of CUDA with it.
  @conda ~w(python=3.13 pip pytorch-cpu=2.14.1)

  # pip compiles llama.cpp for this processor. conda-forge's build has no AVX, and takes twice as long.
  @pip %{
    inference: ~w(--no-binary=llama-cpp-python llama-cpp-python==0.3.38 openvino==2026.5.1
                  nncf==3.4.0 onnxruntime==1.32.0 onnx==1.24.0 onnxscript==0.7.2
                  transformers==5.27.1 gguf==0.19.0 psutil==7.2.2 scikit-image==0.26.0),
    training: ~w(jax==0.12.2 optax==0.2.9 transformers==5.27.1 psutil==7.2.2),
    arrays: ~w(jax==0.12.2 scikit-learn==1.10.0 array-api-compat==1.16.0 psutil==7.2.2)
  }

  @env [{"CMAKE_ARGS", "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF"}]

  @type purpose :: :inference | :training | :arrays

  @spec python(purpose()) :: Path.t()
  def python(purpose \\ :inference), do: Path.join(prefix(purpose), "bin/python")

  @doc "Returns the file `name`, which `script` writes once, given its path and then `arguments`."
  @spec model(String.t(), String.t(), [String.Chars.t()]) :: Path.t()
  def model(name, script, arguments) do
    path = Path.join([prefix(:inference), "models", name])

    unless File.exists?(path) do
      IO.puts(:stderr, "Making #{path}")
      File.mkdir_p!(Path.dirname(path))
      partial = "#{path}.#{System.pid()}"
      run(python(), ["-B", Path.join(__DIR__, script), partial | Enum.map(arguments, &"#{&1}")])
      File.rename!(partial, path)
    end

    path
  end

  # A conda prefix cannot be renamed, so a marker says when it is whole, and what it was built for.
  defp prefix(purpose) do
    prefix = Peer.cache("#{purpose}-peers")
    marker = Path.join(prefix, ".complete")
    packages = inspect({@conda, @pip[purpose], EXLA.Client.Machine.processor()})

    if File.read(marker) != {:ok, packages} do
      IO.puts(:stderr, "Installing the peers into #{prefix}")
      File.rm_rf!(prefix)
      create = ~w(create --yes --quiet --override-channels --channel conda-forge --prefix)
      run(installer(), create ++ [prefix | @conda])

      run(
        Path.join(prefix, "bin/python"),
        ~w(-m pip install --quiet --no-compile --no-cache-dir) ++ @pip[purpose]
      )

      File.write!(marker, packages)
    end

    prefix
  end

  defp installer do
    Enum.find_value(~w(micromamba mamba conda), &System.find_executable/1) ||
      raise "micromamba is needed to install the peers"
  end

  defp run(command, arguments) do
    {output, status} = System.cmd(command, arguments, env: @env, stderr_to_stdout: true)
    if status != 0, do: raise("#{Enum.join([command | arguments], " ")} failed:\n#{output}")
  end
end

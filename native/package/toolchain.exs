defmodule Mix.Exla.Package.Toolchain do
  @moduledoc false
  # What builds for a target. For Linux it comes from conda-forge, and links against glibc 2.28.

  @enforce_keys [:cargo, :strip]
  defstruct @enforce_keys ++ [arguments: [], linking: [], env: []]

  @type t :: %__MODULE__{
          cargo: Path.t(),
          strip: [String.t()],
          arguments: [String.t()],
          linking: [String.t()],
          env: [{String.t(), String.t()}]
        }

  @linux %{
    "x86_64-unknown-linux-gnu" => "linux-64",
    "aarch64-unknown-linux-gnu" => "linux-aarch64"
  }

  # The standard library of another target has to be of the compiler's own version.
  @rust "1.94.0"

  @doc "The targets that this machine can build for."
  @spec targets(String.t()) :: [String.t()]
  def targets("x86_64-unknown-linux-gnu"), do: Enum.sort(Map.keys(@linux), :desc)
  def targets(own), do: [own]

  @spec for!(String.t(), String.t()) :: t()
  def for!(target, own) when is_map_key(@linux, target) do
    c = ["gcc_impl_#{@linux[target]}=15", "sysroot_#{@linux[target]}=2.28"]
    rust = if target == own, do: [], else: ["rust=#{@rust}", "rust-std-#{target}=#{@rust}"]
    bin = Path.join(install!(target, c ++ rust), "bin")
    tool = &Path.join(bin, "#{String.replace(target, "unknown", "conda")}-#{&1}")

    toolchain = %__MODULE__{
      cargo: "cargo",
      strip: [tool.("strip")],
      linking: ["-Clinker=#{tool.("gcc")}"]
    }

    if target == own,
      do: toolchain,
      else: %{
        toolchain
        | cargo: Path.join(bin, "cargo"),
          arguments: ["--target=#{target}"],
          env: [{"RUSTC", Path.join(bin, "rustc")}]
      }
  end

  def for!(own, own), do: %__MODULE__{cargo: "cargo", strip: ["strip", "-x"]}

  # A conda prefix cannot be renamed, so a marker says when it is whole.
  defp install!(target, packages) do
    prefix = Path.join(Mix.Exla.Files.cache!(System.get_env()), "toolchain-#{target}")
    marker = Path.join(prefix, ".complete")

    unless File.read(marker) == {:ok, Enum.join(packages, " ")} do
      installer =
        Enum.find_value(~w(micromamba mamba conda), &System.find_executable/1) ||
          Mix.raise("the linker for #{target} comes from conda-forge: install micromamba")

      File.rm_rf!(prefix)

      create =
        ~w(create --yes --quiet --override-channels --channel conda-forge --prefix) ++
          [prefix | packages]

      {log, status} = System.cmd(installer, create, stderr_to_stdout: true)
      if status != 0, do: Mix.raise("could not install #{Enum.join(packages, ", ")}:\n#{log}")

      # Or everything that it links would look for libraries in this directory.
      for specs <- Path.wildcard("#{prefix}/lib/gcc/*/*/specs", match_dot: true) do
        text = String.replace(File.read!(specs), "%{!static:-rpath #{prefix}/lib}", "")
        File.rm!(specs)
        File.write!(specs, text)
      end

      File.write!(marker, Enum.join(packages, " "))
      Mix.Exla.Files.protect!(prefix)
    end

    prefix
  end
end

Code.require_file("pretrained.exs", __DIR__)

defmodule EXLA.LibraryCase do
  @moduledoc """
  Tests of a library that builds on Nx, set up as its users do: EXLA is the default backend and
  the default compiler.
  """

  use ExUnit.CaseTemplate

  alias EXLA.Test.Pretrained

  # These files are compiled also where the libraries are absent.
  @compile {:no_warn_undefined, [Nx, Nx.Defn]}

  using do
    quote do
      import EXLA.LibraryCase
    end
  end

  setup do
    Nx.default_backend(EXLA.Backend)
    Nx.Defn.default_options(compiler: EXLA)
    :ok
  end

  @doc "Returns the tags of the libraries that cannot be tested here, and prints why."
  def unavailable do
    for tag <- [:axon, :bumblebee, :scholar], reason = obstacle(tag) do
      if System.get_env("EXLA_TEST_LIBRARIES", "") =~ "#{tag}",
        do: raise("EXLA_TEST_LIBRARIES names #{tag}, but #{reason}")

      IO.puts("Skipping the tests tagged #{inspect(tag)}: #{reason}")
      tag
    end
  end

  defp obstacle(library) do
    if is_list(:code.lib_dir(library)) do
      if library == :bumblebee,
        do: Enum.each([:minilm, :resnet, :smollm], &Pretrained.repository/1)

      nil
    else
      "that library is not on the code path"
    end
  rescue
    error in Examples.Hub.Unreachable -> error.message
  end

  @doc "What test/reference/libraries.py has recorded under `name`."
  def recorded(name), do: Keyword.fetch!(EXLA.Case.reference("libraries"), name)

  @doc "Asserts that a tensor has the shape of nested lists, and each number within `tolerance`."
  def assert_near(found, expected, tolerance) do
    assert Nx.shape(found) == Nx.shape(Nx.tensor(expected, backend: Nx.BinaryBackend))
    {found, expected} = {Nx.to_flat_list(found), List.flatten(expected)}

    assert Enum.all?(Enum.zip_with(found, expected, &(abs(&1 - &2) <= tolerance))),
      left: found,
      right: expected
  end
end

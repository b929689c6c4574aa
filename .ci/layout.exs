# Fails unless each file of lib/ is named after the module that it defines.
# It reads the sources, so that it covers those that need Nx too.

letters = &(&1 |> String.downcase() |> String.replace("_", "") |> String.replace("/", "."))

misplaced =
  for "lib/" <> name = path <- Path.wildcard("lib/**/*.ex"),
      [_line, module] <- Regex.scan(~r/^def(?:module|protocol) (\S+) do$/m, File.read!(path)),
      letters.(module) != letters.(Path.rootname(name)),
      do: "#{path} defines #{module}"

if misplaced != [],
  do: Mix.raise(Enum.join(["Paths must follow module names:" | misplaced], "\n"))

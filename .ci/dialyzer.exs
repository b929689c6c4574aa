# Runs Dialyzer on the application. What it depends on is analysed once, and kept in _build.

Enum.each([:dialyzer, :syntax_tools], &Mix.ensure_application!/1)

ebin = fn app -> Path.join(:code.lib_dir(app), "ebin") |> String.to_charlist() end
libraries = Enum.map([:erts, :kernel, :stdlib, :elixir, :logger, :mix], ebin)
plt = String.to_charlist(Path.join(Mix.Project.build_path(), "#{:erlang.phash2(libraries)}.plt"))

unless File.exists?(plt) do
  :dialyzer.run(analysis_type: :plt_build, output_plt: plt, files_rec: libraries)
end

# Nx is left out, since its type of a tensor admits no backend whose struct has a field.
# `:exla_nif` has no file to read: `EXLA.NIF` holds its specs. `:compile` only makes that module.
left_out? = fn {_tag, _location, {kind, subject}} ->
  kind in [:unknown_function, :unknown_type, :callback_info_missing] and
    inspect(subject) =~ ~r/^[{[](Nx|Complex|:telemetry|:exla_nif|:compile)\b/
end

warnings =
  [plts: [plt], files_rec: [ebin.(:exla)], warnings: [:unknown, :extra_return]]
  |> :dialyzer.run()
  |> Enum.reject(left_out?)

Enum.each(warnings, &IO.puts(:dialyzer.format_warning(&1, filename_opt: :fullpath)))
if warnings != [], do: Mix.raise("Dialyzer gave #{length(warnings)} warning(s)")

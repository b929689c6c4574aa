# Runs Dialyzer on the application. What it depends on is analysed once, and kept in _build.

Enum.each([:dialyzer, :syntax_tools, :crypto], &Mix.ensure_application!/1)

ebin = fn app -> Path.join(:code.lib_dir(app), "ebin") |> String.to_charlist() end
optional = Enum.filter([:nx, :complex, :telemetry], &is_list(:code.lib_dir(&1)))
libraries = Enum.map([:erts, :kernel, :stdlib, :crypto, :elixir, :logger, :mix] ++ optional, ebin)
plt = String.to_charlist(Path.join(Mix.Project.build_path(), "#{:erlang.phash2(libraries)}.plt"))

unless File.exists?(plt) do
  :dialyzer.run(analysis_type: :plt_build, output_plt: plt, files_rec: libraries)
end

warnings =
  :dialyzer.run(plts: [plt], files_rec: [ebin.(:exla)], warnings: [:unknown, :extra_return])

Enum.each(warnings, &IO.puts(:dialyzer.format_warning(&1, filename_opt: :fullpath)))
if warnings != [], do: Mix.raise("Dialyzer gave #{length(warnings)} warning(s)")

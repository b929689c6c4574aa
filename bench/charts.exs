# Draws the charts of docs/performance.md from its tables, so that each figure is written once.
#
#     bin/mix run --no-start bench/charts.exs

Code.require_file("support/charts.exs", __DIR__)

for {path, svg} <- Bench.Charts.of("docs/performance.md") do
  File.mkdir_p!(Path.dirname(path))
  File.write!(path, svg)
end

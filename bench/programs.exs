# Compiles many distinct programs in one VM, as eager operations on ever new shapes do, and
# shows that the caches and the memory stay bounded. 65,000 take about 45 minutes.
#
#     bin/mix run bench/programs.exs [count]

Code.require_file("support/usage.exs", __DIR__)

alias EXLA.{Cache, Client, Executable, StableHLO, Typespec}
alias EXLA.Executable.DiskCache

count = String.to_integer(List.first(System.argv(), "65000"))
directory = Path.join(System.tmp_dir!(), "exla-programs-#{System.pid()}")
Application.put_all_env(exla: [disk_cache: directory, disk_cache_size: 64 * 2 ** 20])
client = Client.fetch!(:host)

IO.puts("| Programs | In memory | On disk | Resident | Mappings |\n|--:|--:|--:|--:|--:|")

Enum.each(1..count, fn size ->
  program = StableHLO.program([Typespec.tensor({:u, 8}, {size})], &StableHLO.negate(hd(&1)))
  Cache.fetch(program, fn -> Executable.compile(client, program) end)

  if rem(size, 5000) == 0 or size == count do
    disk = Enum.sum(for {_used, bytes, _path} <- DiskCache.files(directory), do: bytes)
    %{resident: resident, mappings: mappings} = Bench.Usage.now()

    IO.puts(
      "| #{size} | #{Cache.size()} | #{div(disk, 2 ** 20)} MiB | #{resident} MiB | #{mappings} |"
    )
  end
end)

File.rm_rf!(directory)

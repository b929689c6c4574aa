defmodule EXLA.CacheTest do
  # Not async: some tests shrink the cache.
  use ExUnit.Case

  alias EXLA.Cache

  # Starts a process that is in the middle of computing `key`, and then does as it is told.
  defp computing(key) do
    test = self()

    pid =
      spawn(fn ->
        catch_exit(
          Cache.fetch(key, fn -> send(test, :computing) && receive(do: (fun -> fun.())) end) &&
            exit(:done)
        )
      end)

    assert_receive :computing
    pid
  end

  defp waiting(key, value) do
    task = Task.async(fn -> Cache.fetch(key, fn -> value end) end)

    EXLA.Case.eventually(fn ->
      assert Enum.any?(:sys.get_state(Cache).claims[key].waiting, &(elem(&1, 0) == task.pid))
    end)

    task
  end

  test "callers that miss at once share one computation" do
    owner = computing(key = make_ref())
    tasks = for _ <- 1..5, do: waiting(key, :again)
    send(owner, fn -> :once end)
    assert Enum.uniq(Task.await_many(tasks)) == [hit: :once]
  end

  test "a failure or a dead caller blocks nobody" do
    for ending <- [fn -> exit(:failed) end, fn -> Process.exit(self(), :kill) end] do
      owner = computing(key = make_ref())
      tasks = for _ <- 1..2, do: waiting(key, :second)
      send(owner, ending)
      assert Enum.sort(Task.await_many(tasks)) == [hit: :second, miss: :second]
    end
  end

  test "a computation may ask for its own key" do
    key = make_ref()
    assert Cache.fetch(key, fn -> Cache.fetch(key, fn -> 1 end) end) == {:miss, {:miss, 1}}
  end

  test "it is bounded in bytes, which count keys, values and what those hold elsewhere" do
    Application.put_env(:exla, :cache_bytes, 10_000_000)
    on_exit(fn -> Application.delete_env(:exla, :cache_bytes) end)
    megabytes = &:binary.copy(<<&1>>, 3_000_000)

    for fill <- [
          &tap({make_ref(), megabytes.(&1)}, fn key -> Cache.fetch(key, fn -> :small end) end),
          &tap(make_ref(), fn key -> Cache.fetch(key, fn -> megabytes.(&1) end) end),
          &tap(make_ref(), fn key -> Cache.fetch(key, fn -> &1 end, fn _ -> 3_000_000 end) end)
        ] do
      keys = Enum.map(1..6, fill)
      assert Enum.map(keys, &Cache.member?/1) == [false, false, false, true, true, true]

      too_large = make_ref()
      assert Cache.fetch(too_large, fn -> 1 end, fn _ -> 11_000_000 end) == {:miss, 1}
      assert Enum.map([too_large, List.last(keys)], &Cache.member?/1) == [false, true]
    end
  end

  test "the least recently used go first" do
    Application.put_env(:exla, :cache_size, 3)
    on_exit(fn -> Application.delete_env(:exla, :cache_size) end)
    for key <- [:a, :b, :c, :a, :d], do: Cache.fetch({__MODULE__, key}, fn -> key end)
    assert Cache.size() == 3

    assert for(key <- [:a, :b, :c, :d], Cache.member?({__MODULE__, key}), do: key) == [
             :a,
             :c,
             :d
           ]
  end
end

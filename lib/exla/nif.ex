defmodule EXLA.NIF do
  @moduledoc false
  # The functions of `native/nif`. Failures raise `ArgumentError` or `RuntimeError`, except that
  # `executable_compile/3` and those in `@allocating` raise `EXLA.NIF.Error`. The latter must be called
  # through `EXLA.Memory`.
  #
  # Each calls the function of its name in `:exla_nif`: see `EXLA.NIF.Library`.

  alias EXLA.NIF.{Error, Library}
  alias EXLA.Typespec

  @compile [autoload: false, no_warn_undefined: :exla_nif]
  @on_load :load

  @allocating ~w(buffer_place_small buffer_place buffer_from_file buffer_copy upload_begin
                 direct_run direct_run_dirty run_inline run_dirty run_collect run_collect_wide
                 run_promise run_promise_wide)a

  @in_background ~w(client_create cleanup_await dry_run executable_compile executable_load)a

  @type shape :: {Typespec.type(), Typespec.shape()}
  @type pairs :: [{String.t(), term()}]
  @type program ::
          {binary(), replicas :: pos_integer(), partitions :: pos_integer(), pairs(), id() | nil}
  @type argument :: reference() | value()
  @type value :: {Typespec.t(), binary()}
  @type settings :: %{
          plugin: binary(),
          flags: String.t(),
          preflight_plugin: boolean(),
          compiler: binary(),
          plugin_options: pairs(),
          host_devices: pos_integer() | nil,
          lanes: pos_integer() | nil,
          max_inflight: pos_integer() | nil,
          memory_limit: pos_integer() | nil,
          threads: pos_integer() | nil,
          packed_limit: non_neg_integer(),
          feed_capacity: pos_integer(),
          async: boolean()
        }
  @type pointer :: {:local, size()} | {:ipc, binary()}
  @type step :: reference() | tuple()
  @typep start :: {id(), tag :: reference(), depth :: size(), callbacks :: {pid(), pid()} | nil}
  @typep promised :: {[[reference()]], admitted? :: boolean()} | nil
  @typep id :: non_neg_integer()
  @typep size :: non_neg_integer()

  ## On the caller's scheduler: each takes well under a millisecond.

  @spec user_id() :: id()
  @spec panel_width() :: pos_integer()
  @spec instructions(limit :: String.t() | nil) :: String.t()
  @spec weight_formats() :: [String.t()]
  @spec binary_address(binary()) :: size() | nil
  @spec client_devices(reference()) :: [map()]
  @spec client_versions(reference()) :: pairs()
  @spec client_plugin(reference()) :: {cpu? :: boolean(), flags :: String.t()}
  @spec client_threads(reference()) :: pos_integer()
  @spec client_memory(reference()) :: {per_device :: [size()], peak :: size()}
  @spec client_packed_bytes(reference()) :: size()
  @spec client_reset_peak(reference()) :: :ok
  @spec buffer_place_small(reference(), id(), Typespec.t(), binary()) :: reference()
  @spec buffer_read_in_place(reference(), size()) :: binary() | nil
  @spec buffer_deallocate(reference()) :: boolean()
  @spec buffer_state(reference()) :: :live | :deallocated | :donated
  @spec buffer_zero_copy?(reference()) :: boolean()
  @spec buffer_memory_space(reference()) :: String.t()
  @spec buffer_pending?(reference()) :: boolean()
  @spec buffer_watch(reference(), tag :: reference(), in_callback? :: boolean()) :: :ok
  @spec buffer_check(reference()) :: :ok
  @spec executable_footprint(reference()) :: size()
  @spec executable_untuned?(reference()) :: boolean()
  @spec direct_run(reference(), id(), Typespec.t(), step(), percent :: 1..100) ::
          reference() | nil
  @spec run_inline(reference(), id(), [[argument()]]) :: [[reference()]] | :finite | nil
  @spec run_start(reference(), [[argument()]], start()) :: {reference(), admitted? :: boolean()}
  @spec run_promise(reference(), [[argument()]], {id(), reference(), String.t()}) :: promised()
  @spec run_finished?(reference()) :: boolean()
  @spec run_collect(reference()) :: [[reference()]]
  @spec run_cancel(reference()) :: :ok
  @spec run_queued_microseconds(reference()) :: size()
  @spec callback_reply(reference(), [value()]) :: :ok
  @spec callback_fail(reference(), String.t()) :: :ok
  @spec infeed_try(reference(), id(), [value()], reference()) :: boolean()
  @spec outfeed_try(reference(), id(), [Typespec.t()], {pid(), term()}, reference()) :: size()

  ## On a dirty CPU scheduler.

  @spec direct_run_dirty(reference(), id(), Typespec.t(), step()) :: reference()
  @spec run_dirty(reference(), id(), [[argument()]], most :: size()) :: [[reference()]] | nil
  @spec client_live_buffers(reference()) :: [{id(), shape()}]
  @spec run_timeline(reference()) :: {[{id(), {count :: size(), size()}}], [{id(), size()}]}
  @spec executable_source(reference()) :: binary()
  @spec executable_serialize(reference()) :: binary()
  @spec executable_cost_analysis(reference()) :: pairs()
  @spec executable_memory_analysis(reference()) :: pairs()

  ## On a dirty IO scheduler.

  @spec system_memory() :: size() | nil
  @spec has_vector_math() :: boolean()
  @spec client_gpu_generations(reference()) :: [integer()]
  @spec sha256([binary()]) :: <<_::256>>
  @spec library_load(binary()) :: :ok
  @spec library_version(binary(), symbol :: String.t()) :: size()
  @spec library_share(binary()) :: :ok
  @spec library_register(reference(), String.t(), binary(), String.t()) :: :ok
  @spec pointer_export(reference(), :local | :ipc, permissions :: size()) :: pointer()
  @spec pointer_import(reference(), id(), Typespec.t(), pointer()) :: reference()
  @spec client_stop(reference()) :: :ok
  @spec client_drop_packed(reference()) :: :ok
  @spec client_handle_counts(reference()) :: {buffers :: size(), executables :: size()}
  @spec buffer_place(reference(), id(), Typespec.t(), binary()) :: reference()
  @spec buffer_constant(reference(), id(), Typespec.t(), binary()) :: reference()
  @spec buffer_from_file(reference(), id(), Typespec.t(), binary(), size()) :: reference()
  @spec buffer_copy(reference(), reference(), id(), space :: String.t() | nil) :: reference()
  @spec buffer_read(reference(), size()) :: binary()
  @spec upload_begin(reference(), id(), Typespec.t()) :: reference()
  @spec upload_write(reference(), binary()) :: :ok
  @spec upload_finish(reference()) :: reference()
  @spec upload_abandon(reference()) :: :ok
  @spec dma_map(reference(), binary()) :: reference()
  @spec dma_unmap(reference()) :: :ok
  @spec run_start_wide(reference(), [[argument()]], start()) :: {reference(), boolean()}
  @spec run_promise_wide(reference(), [[argument()]], {id(), reference(), String.t()}) ::
          promised()
  @spec run_collect_wide(reference()) :: [[reference()]]

  ## On a thread of its own, while the caller waits in `receive`.

  @spec client_create(settings()) :: reference()
  @spec cleanup_await() :: :ok
  @spec dry_run(
          {binary(), binary(), String.t()},
          {String.t(), [String.t()]},
          program(),
          size() | nil
        ) :: pairs()
  @spec executable_compile(reference(), program(), milliseconds :: size() | nil) ::
          {reference(), [shape()]}
  @spec executable_load(reference(), program(), binary()) :: {reference(), [shape()]}

  functions =
    for {:spec, {:"::", _, [{name, _, arguments}, _]}, _} <-
          Module.get_attribute(__MODULE__, :spec),
        do: {name, Macro.generate_arguments(length(arguments), __MODULE__)}

  for {name, arguments} <- functions do
    call =
      if name in @in_background,
        do: quote(do: await(&:exla_nif.unquote(name)(&1, {unquote_splicing(arguments)}))),
        else: quote(do: :exla_nif.unquote(name)(unquote_splicing(arguments)))

    if name in [:executable_compile | @allocating] do
      def unquote(name)(unquote_splicing(arguments)), do: unquote(call)
    else
      def unquote(name)(unquote_splicing(arguments)) do
        unquote(call)
      rescue
        error in Error -> reraise Error.to_public(error), __STACKTRACE__
      end
    end
  end

  @beam Library.compile(
          for {name, arguments} <- functions,
              do: {name, if(name in @in_background, do: 2, else: length(arguments))}
        )

  defp await(start) do
    tag = make_ref()
    start.(tag)

    receive do
      {^tag, {:ok, result}} -> result
      {^tag, {:error, reason}} -> :erlang.error(reason)
    end
  end

  @doc "A path as the functions above take it."
  @spec path!(Path.t()) :: binary()
  def path!(path) do
    IO.chardata_to_string(path)
  rescue
    _not_text -> reraise ArgumentError, "expected a path, got: #{inspect(path)}", __STACKTRACE__
  end

  defp load do
    :erlang.module_loaded(:exla_nif) or :erlang.load_module(:exla_nif, @beam)

    with {:error, {:reload, _loaded_already}} <-
           :exla_nif.load_nif(:filename.join(:code.priv_dir(:exla), ~c"libexla"), 0),
         do: :ok
  end
end

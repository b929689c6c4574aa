defmodule Examples.Hub do
  @moduledoc "Downloads a model's files from huggingface.co, once."

  @compile {:no_warn_undefined, [Mix, :crypto, :httpc, :public_key]}

  defmodule Unreachable do
    defexception [:message]
  end

  @doc "Returns the folder that holds `files`, each given with its SHA-256."
  @spec fetch(String.t(), %{String.t() => String.t()}) :: Path.t()
  def fetch(model, files) do
    cache = System.get_env("XLA_CACHE_DIR") || :filename.basedir(:user_cache, "exla")
    folder = Path.join([cache, "models", model])
    endpoint = System.get_env("HF_ENDPOINT", "https://huggingface.co")

    for {name, sha256} <- files, path = Path.join(folder, name), not File.exists?(path) do
      data = download("#{endpoint}/#{model}/resolve/main/#{name}", name)
      found = Base.encode16(:crypto.hash(:sha256, data), case: :lower)
      if found != sha256, do: raise("#{name} has the SHA-256 #{found}, not #{sha256}")

      File.mkdir_p!(folder)
      File.write!("#{path}.#{System.pid()}", data)
      File.rename!("#{path}.#{System.pid()}", path)
    end

    folder
  end

  defp download(url, name) do
    Enum.each([:crypto, :inets, :ssl], &Mix.ensure_application!/1)
    {:ok, _started} = Application.ensure_all_started([:inets, :ssl])

    case :httpc.request(:get, {url, []}, [ssl: tls()], sync: false, stream: :self) do
      {:ok, request} -> collect(request, %{name: name, total: nil, size: 0, chunks: []})
      {:error, reason} -> unreachable(name, inspect(reason))
    end
  end

  defp collect(request, %{name: name} = state) do
    receive do
      {:http, {^request, :stream_start, headers}} ->
        total =
          with {_name, size} <- List.keyfind(headers, ~c"content-length", 0),
               do: List.to_integer(size)

        collect(request, %{state | total: total})

      {:http, {^request, :stream, chunk}} ->
        next = %{state | size: state.size + byte_size(chunk), chunks: [state.chunks, chunk]}
        if bar(next) != bar(state), do: IO.write(:stderr, bar(next))
        collect(request, next)

      {:http, {^request, :stream_end, _headers}} ->
        IO.puts(:stderr, bar(state))
        state.chunks

      {:http, {^request, {{_version, status, _phrase}, _headers, _body}}} ->
        unreachable(name, "HTTP status #{status}")

      {:http, {^request, {:error, reason}}} ->
        unreachable(name, inspect(reason))
    after
      60_000 -> unreachable(name, "no data for a minute")
    end
  end

  defp bar(%{total: total} = state) when total in [nil, 0],
    do: "\r#{state.name} #{div(state.size, 1_000_000)} MB"

  defp bar(state) do
    filled = String.duplicate("#", div(40 * state.size, state.total))

    "\r[#{String.pad_trailing(filled, 40)}] #{state.name}, #{Float.round(state.total / 1.0e6, 1)} MB"
  end

  defp tls do
    roots =
      case System.get_env("SSL_CERT_FILE") do
        nil -> [cacerts: :public_key.cacerts_get()]
        file -> [cacertfile: file]
      end

    wildcards = [match_fun: :public_key.pkix_verify_hostname_match_fun(:https)]
    [verify: :verify_peer, customize_hostname_check: wildcards] ++ roots
  end

  defp unreachable(name, reason), do: raise(Unreachable, "could not download #{name}: #{reason}")
end

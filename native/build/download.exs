defmodule Mix.Exla.Download do
  @moduledoc false
  # Fetches a file from a URL or a local path, with OTP alone.

  @silence 60_000
  @most_redirects 10

  @doc "Raises with the cause if the whole file cannot be had."
  @spec to_file!(String.t(), Path.t(), %{String.t() => String.t()}) :: :ok
  def to_file!(location, path, env) do
    result =
      case URI.parse(location) do
        %{scheme: scheme} = uri when scheme in ["http", "https"] ->
          follow(uri, path, env, @most_redirects)

        %{scheme: "file", path: source} ->
          File.cp(URI.decode(source), path)

        _path ->
          File.cp(location, path)
      end

    with {:error, reason} <- result,
         do:
           Mix.raise(
             "could not fetch #{shown(location)} into #{Path.dirname(path)}: #{explain(reason)}"
           )
  end

  defp shown(location), do: String.replace(location, ~r{//[^/@]*@}, "//")

  # `:httpc` would send the credentials of a URL, and of a proxy, on to wherever it is redirected.
  defp follow(uri, path, env, redirects) do
    with {:redirect, location} <- get(uri, path, env) do
      next = URI.merge(uri, location)

      same_origin? =
        Map.take(next, [:scheme, :host, :port]) == Map.take(uri, [:scheme, :host, :port])

      next = if same_origin?, do: %{next | userinfo: next.userinfo || uri.userinfo}, else: next

      cond do
        redirects == 0 -> {:error, :redirects}
        next.scheme not in ["https", uri.scheme] -> {:error, {:downgrade, next.scheme}}
        true -> follow(next, path, env, redirects - 1)
      end
    end
  end

  defp get(uri, path, env) do
    Enum.each([:crypto, :asn1, :public_key, :ssl, :inets], &Mix.ensure_application!/1)
    {:ok, _started} = Application.ensure_all_started([:inets, :ssl])
    # A client of our own, so that the proxy is nobody else's.
    profile = :"exla_#{System.unique_integer([:positive])}"
    {:ok, _client} = :inets.start(:httpc, profile: profile)

    try do
      options =
        [autoredirect: false, connect_timeout: @silence, ssl: tls(env)] ++
          use_proxy(profile, uri, env)

      request = {URI.to_string(uri), []}

      with {:ok, id} <-
             :httpc.request(:get, request, options, [sync: false, stream: :self], profile),
           {:ok, result} <-
             File.open(
               path,
               [:write, :raw],
               &save(id, &1, %{name: Path.basename(uri.path || ""), size: 0, total: nil})
             ),
           do: result
    after
      :inets.stop(:httpc, profile)
    end
  end

  defp tls(env) do
    authorities =
      if file = env["HEX_CACERTS_PATH"],
        do: [cacertfile: file],
        else: [cacerts: system_authorities()]

    hostname = [match_fun: :public_key.pkix_verify_hostname_match_fun(:https)]
    [verify: :verify_peer, customize_hostname_check: hostname] ++ authorities
  end

  # A system that has none can still fetch over plain HTTP.
  defp system_authorities do
    :public_key.cacerts_get()
  catch
    :error, _none -> []
  end

  defp use_proxy(profile, uri, env) do
    setting =
      &Enum.find([env[&1], env[String.upcase(&1)]], fn value -> value not in [nil, ""] end)

    exempt = String.split(setting.("no_proxy") || "", [",", " "], trim: true)

    with address when address != nil <- setting.("#{uri.scheme}_proxy"),
         false <- Enum.any?(exempt, &covers?(&1, uri.host)) do
      proxy = URI.parse(if address =~ "://", do: address, else: "http://#{address}")
      server = {{String.to_charlist(proxy.host), proxy.port}, []}
      :ok = :httpc.set_options([proxy: server, https_proxy: server], profile)

      case String.split(proxy.userinfo || "", ":", parts: 2) do
        [_user, _password] = both ->
          [proxy_auth: both |> Enum.map(&to_charlist(URI.decode(&1))) |> List.to_tuple()]

        _none ->
          []
      end
    else
      _direct -> []
    end
  end

  defp covers?(domain, host),
    do: domain == "*" or String.ends_with?("." <> host, "." <> String.trim_leading(domain, "."))

  defp save(id, file, progress) do
    receive do
      {:http, {^id, :stream_start, headers}} ->
        total =
          with {_name, text} <- List.keyfind(headers, ~c"content-length", 0),
               do: List.to_integer(text)

        save(id, file, %{progress | total: total})

      {:http, {^id, :stream, bytes}} ->
        with :ok <- :file.write(file, bytes),
             do: save(id, file, advance(progress, byte_size(bytes)))

      {:http, {^id, :stream_end, _headers}} ->
        if progress.total in [nil, progress.size], do: :ok, else: {:error, {:cut, progress}}

      {:http, {^id, {{_version, status, phrase}, headers, _body}}} ->
        case List.keyfind(headers, ~c"location", 0) do
          {_name, location} when status in 300..399 -> {:redirect, List.to_string(location)}
          _none -> {:error, {:status, status, phrase}}
        end

      {:http, {^id, {:error, reason}}} ->
        {:error, if(progress.total, do: {:cut, progress}, else: reason)}
    after
      @silence -> {:error, :silence}
    end
  end

  # A line for each fifth, which reads as well in a log as in a terminal.
  defp advance(%{size: before, total: total} = progress, bytes) do
    size = before + bytes

    if total && total > 1_000_000 && div(5 * size, total) > div(5 * before, total),
      do:
        Mix.shell().info(
          "Downloading #{progress.name}: #{div(100 * size, total)}% of #{div(total, 1_000_000)} MB"
        )

    %{progress | size: size}
  end

  defp explain({:cut, %{size: size, total: total}}),
    do: "the download was cut off after #{size} of #{total} bytes"

  defp explain({:status, status, phrase}), do: "the server answered #{status} #{phrase}"
  defp explain(:redirects), do: "it was redirected more than #{@most_redirects} times"
  defp explain({:downgrade, scheme}), do: "it was redirected to #{scheme}, which is less safe"
  defp explain(:silence), do: "the server sent nothing for #{div(@silence, 1000)} seconds"

  defp explain({:failed_connect, [{:to_address, {host, port}}, {_family, _options, reason}]}),
    do: "cannot connect to #{host}:#{port}: #{explain(reason)}"

  defp explain({:tls_alert, {_kind, text}}), do: "#{text}"

  defp explain(reason) when reason in [:socket_closed_remotely, :timeout],
    do: "the connection was lost"

  defp explain(reason) when is_atom(reason), do: "#{:inet.format_error(reason)}"
  defp explain(reason), do: inspect(reason)
end

# shellcheck shell=sh
# Sourced by the other scripts: puts Elixir 1.17 or later on the PATH.

exla_cache=${XLA_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/exla}

has_elixir() {
  case $(elixir --short-version 2>/dev/null) in
    1.1[7-9]* | 1.[2-9][0-9]* | [2-9].*) return 0 ;;
    *) return 1 ;;
  esac
}

# A conda prefix cannot be renamed, so a marker says when it is whole.
install_elixir() (
  prefix=$1
  umask go-w
  mkdir -p "$exla_cache"
  exec 9>"$prefix.lock"
  if command -v flock >/dev/null; then flock 9; fi
  [ -e "$prefix/.complete" ] && exit 0

  for installer in micromamba mamba conda; do
    command -v "$installer" >/dev/null || continue
    echo "Installing Elixir 1.19 on OTP 28 from conda-forge into $prefix" >&2
    rm -rf "$prefix"
    "$installer" create --yes --quiet --prefix "$prefix" \
      --override-channels --channel conda-forge elixir=1.19 erlang=28 >&2 || exit 1
    # Only these go on the PATH: the prefix has its own perl and openssl too.
    mkdir "$prefix/shims"
    for tool in elixir elixirc iex mix erl erlc epmd escript; do
      ln -s "../bin/$tool" "$prefix/shims/$tool"
    done
    touch "$prefix/.complete"
    exit 0
  done
  exit 1
)

if ! has_elixir; then
  if [ ! -e "$exla_cache/elixir/.complete" ] && ! install_elixir "$exla_cache/elixir"; then
    echo "Elixir 1.17 or later is needed. Install it, or install micromamba" \
      "so that this script can get it from conda-forge." >&2
    exit 1
  fi
  # Conda's packages let the group write.
  [ -e "$exla_cache/elixir/.protected" ] ||
    { touch "$exla_cache/elixir/.protected" && chmod -R go-w "$exla_cache"/elixir*; }
  PATH=$exla_cache/elixir/shims:$PATH
fi

# Elixir warns on every start in a locale that is not UTF-8.
case ${LC_ALL:-${LC_CTYPE:-${LANG:-}}} in
  *[Uu][Tt][Ff]*) ;;
  *) export ELIXIR_ERL_OPTIONS="+fnu ${ELIXIR_ERL_OPTIONS:-}" ;;
esac

#!/bin/sh
# Installs what the named needs (build, server, postgis, pooler, sources) lack on this machine, and says so.
set -eu

python=${PYTHON:-python3}
apt='' brew=''
lack() { apt="$apt $1" brew="$brew $2"; }
has() { command -v "$1" >/dev/null 2>&1; }
exists() { for path; do [ ! -e "$path" ] || return 0; done; return 1; }

for need; do
    case $need in
    build)
        has cc || lack build-essential ''
        "$python" -c 'import ensurepip' 2>/dev/null || lack python3-venv python
        exists "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))' 2>/dev/null)/Python.h" || lack python3-dev ''
        exists "$("${PG_CONFIG:-pg_config}" --includedir 2>/dev/null)/libpq-fe.h" || lack libpq-dev libpq
        ;;
    server)
        has postgres || exists "${PQPOOL_PG_BINDIR:-}/postgres" /usr/lib/postgresql/*/bin/postgres /usr/pgsql-*/bin/postgres \
            /opt/homebrew/opt/postgresql*/bin/postgres /usr/local/opt/postgresql*/bin/postgres || lack postgresql postgresql@17
        ;;
    postgis)
        # Debian's package for the newest server here, which is the one that the tests start.
        version=$(ls /usr/lib/postgresql 2>/dev/null | sort -n | tail -n 1)
        [ -z "$version" ] || exists "/usr/share/postgresql/$version/extension/postgis.control" || lack "postgresql-$version-postgis-3" ''
        ;;
    pooler)
        has pgbouncer || exists /usr/sbin/pgbouncer || lack pgbouncer pgbouncer
        has pgpool || exists /usr/sbin/pgpool || lack pgpool2 pgpool-ii
        has openssl || lack openssl openssl
        ;;
    sources)
        for tool in bison flex perl curl bzip2; do has $tool || lack $tool $tool; done
        has brew || exists /usr/include/openssl/ssl.h || lack libssl-dev ''
        has pkg-config && pkg-config --exists libevent || lack 'libevent-dev pkg-config' 'libevent pkg-config'
        ;;
    esac
done
[ -n "$apt" ] || exit 0

# shellcheck disable=SC2086
if has apt-get; then
    echo "Installing with apt-get:$apt"
    [ "$(id -u)" = 0 ] && sudo='' || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $apt
elif has brew; then
    echo "Installing with brew:$brew"
    brew install $brew
else
    echo "Neither apt-get nor brew is here. Please install your system's equivalents of:$apt" >&2
    exit 1
fi

# The steps of scripts/run. Each finds or fetches one thing and exports the variables that lead to it.

# The major that has no release yet, and so no build on conda-forge.
UNRELEASED_PG=19

apt_state=$PGCOLUMNAR_CACHE/apt
apt_options=()

fail() {
    echo "pgcolumnar: $*" >&2
    exit 1
}

prepend() {
    export "$1=$2${!1:+:${!1}}"
}

# apt-get with package lists of its own, so that it needs no privilege and leaves the system's state alone.
private_apt() {
    mkdir -p "$apt_state/lists/partial" "$apt_state/archives/partial"
    apt-get -qq -y -o Dir::State::Lists="$apt_state/lists" -o Dir::Cache="$apt_state" -o Debug::NoLocking=1 \
        -o APT::Sandbox::User="$(id -un)" "${apt_options[@]}" "$@"
}

debian_has() {
    command -v apt-get >/dev/null && private_apt update >&2 && private_apt --print-uris download "$1" &>/dev/null
}

# Usage: unpack_debian DIRECTORY "PACKAGES, with the dependencies that the machine lacks" ["PACKAGES, without"]
# Installing PostgreSQL's packages instead would start a system-wide server, or restart the user's own.
unpack_debian() {
    local archives=$apt_state/archives archive
    echo "pgcolumnar: unpacking $2 into $1" >&2
    rm -rf "$1.partial" "$archives"/*.deb
    private_apt install --download-only --no-install-recommends $2 >&2
    (cd "$archives" && private_apt download $2 ${3:-} >&2)
    for archive in "$archives"/*.deb; do dpkg-deb --extract "$archive" "$1.partial"; done
    rm "$archives"/*.deb
    mv "$1.partial" "$1"
}

use_unpacked_libraries() {
    prepend LD_LIBRARY_PATH "$1/usr/lib/$(cc -print-multiarch)"
}

# Usage: unpack_debian_experimental DIRECTORY MAJOR
# These packages need a newer C library than the machine's. So they come with all their dependencies, as for an
# empty machine, and their programs are pointed at those.
unpack_debian_experimental() {
    local tools=$PGCOLUMNAR_CACHE/debian-patchelf libraries mirror program interpreter
    debian_has patchelf || fail "PostgreSQL $2 is fetched only on Debian: name an installation with PG_CONFIG=..."
    [[ -d $tools ]] || unpack_debian "$tools" patchelf
    mirror=$(private_apt indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)

    local apt_state=$PGCOLUMNAR_CACHE/apt-experimental
    local apt_options=(-o Dir::Etc::SourceList="$apt_state/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::Etc::Preferences="$apt_state/preferences" -o Dir::State::status=/dev/null
        -o Acquire::Check-Valid-Until=false)
    mkdir -p "$apt_state"
    printf "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror %s main\n" unstable experimental \
        >"$apt_state/sources.list"
    printf '%s\n' "Package: src:postgresql-$2" 'Pin: version *' 'Pin-Priority: 990' >"$apt_state/preferences"
    private_apt update >&2
    unpack_debian "$1.unpatched" "postgresql-$2 postgresql-client-$2" "postgresql-server-dev-$2 libpq-dev"

    libraries=$1/usr/lib/$(cc -print-multiarch)
    for program in "$1.unpatched/usr/lib/postgresql/$2/bin"/*; do
        interpreter=$("$tools/usr/bin/patchelf" --print-interpreter "$program" 2>/dev/null) || continue
        "$tools/usr/bin/patchelf" --set-interpreter "$libraries/${interpreter##*/}" \
            --force-rpath --set-rpath "$libraries" "$program"
    done
    mv "$1.unpatched" "$1"
}

is_complete_postgres() {
    [[ -x $1 && -x $("$1" --bindir)/postgres && -f $("$1" --includedir-server)/postgres.h ]]
}

find_postgres() {
    local system=/usr/lib/postgresql/$1/bin/pg_config
    local debian=$PGCOLUMNAR_CACHE/debian-postgresql-$1 conda=$PGCOLUMNAR_CACHE/conda-postgresql-$1
    local experimental=$PGCOLUMNAR_CACHE/experimental-postgresql-$1
    if is_complete_postgres "$system"; then
        PG_CONFIG=$system
    elif is_complete_postgres "$conda/bin/pg_config"; then
        PG_CONFIG=$conda/bin/pg_config
    elif [[ -d $experimental ]]; then
        PG_CONFIG=$experimental$system
    elif [[ -d $debian ]] || debian_has "postgresql-$1"; then
        [[ -d $debian ]] ||
            unpack_debian "$debian" "postgresql-$1 postgresql-client-$1 libpq5" "postgresql-server-dev-$1 libpq-dev"
        use_unpacked_libraries "$debian"
        PG_CONFIG=$debian$system
    elif [[ $1 == "$UNRELEASED_PG" ]]; then
        unpack_debian_experimental "$experimental" "$1"
        PG_CONFIG=$experimental$system
    elif command -v micromamba >/dev/null; then
        echo "pgcolumnar: installing PostgreSQL $1 from conda-forge into $conda" >&2
        micromamba create --quiet --yes --prefix "$conda" --channel conda-forge "postgresql=$1" >&2
        PG_CONFIG=$conda/bin/pg_config
    else
        fail "found no PostgreSQL $1: install micromamba, or name an installation with PG_CONFIG=..."
    fi
}

set_up_postgres() {
    [[ -n ${PG_CONFIG:-} ]] || find_postgres "${PG:-15}"
    PG_CONFIG=$(command -v "$PG_CONFIG") || fail "found no pg_config: name one with PG_CONFIG=..."
    is_complete_postgres "$PG_CONFIG" || fail "$PG_CONFIG lacks the server or its headers"
    PG=$("$PG_CONFIG" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/')
    export PG PG_CONFIG PGRX_PG_CONFIG_PATH=$PG_CONFIG

    # conda-forge's build is configured for an xlocale.h, which glibc has dropped. A change of CPATH rebuilds every
    # C dependency, so that is only for an installation that is not ours to add to.
    local include
    include=$("$PG_CONFIG" --includedir)
    if [[ ! -d $include/../conda-meta || -f $include/xlocale.h ]]; then
        return
    elif [[ $include == "$PGCOLUMNAR_CACHE"/* ]]; then
        echo '#include <locale.h>' >"$include/xlocale.h"
    elif ! cc -E -include xlocale.h - </dev/null &>/dev/null; then
        mkdir -p "$PGCOLUMNAR_CACHE/include"
        [[ -f $PGCOLUMNAR_CACHE/include/xlocale.h ]] || echo '#include <locale.h>' >"$PGCOLUMNAR_CACHE/include/xlocale.h"
        prepend CPATH "$PGCOLUMNAR_CACHE/include"
    fi
}

set_up_libclang() {
    local unpacked=$PGCOLUMNAR_CACHE/debian-clang
    if [[ -n ${LIBCLANG_PATH:-} ]]; then return; fi
    if [[ ! -d $unpacked ]]; then
        if command -v clang >/dev/null && [[ $(/sbin/ldconfig -p) =~ libclang(-[0-9]+)?\.so ]]; then return; fi
        debian_has libclang-dev || fail "found no libclang: install it and clang, or set LIBCLANG_PATH"
        unpack_debian "$unpacked" "libclang-dev clang"
    fi
    use_unpacked_libraries "$unpacked"
    # One of the two may have been on the machine already, and then was not unpacked.
    local library program
    for library in "$unpacked"/usr/lib/*/libclang-*.so.*; do
        if [[ -f $library ]]; then export LIBCLANG_PATH=${library%/*}; fi
    done
    for program in "$unpacked"/usr/lib/llvm-*/bin/clang; do
        if [[ -x $program ]]; then export CLANG_PATH=$program; fi
    done
}

create_venv() {
    if python3 -c 'import ensurepip' 2>/dev/null; then
        python3 -m venv "$1"
        return
    fi
    # Debian ships Python without pip.
    local wheels=$PGCOLUMNAR_CACHE/debian-pip
    [[ -d $wheels ]] || { debian_has python3-pip-whl && unpack_debian "$wheels" python3-pip-whl; }
    python3 -m venv --without-pip "$1"
    PYTHONPATH=$(echo "$wheels"/usr/share/python-wheels/pip-*.whl) "$1/bin/python" -m pip install --quiet --ignore-installed pip
}

# A VENV that the caller names is used as it is. An empty REQUIREMENTS means that the command needs no Python.
set_up_python() {
    local requirements=${REQUIREMENTS-requirements.txt} stamp
    if [[ -z $requirements ]]; then return; fi
    if [[ -z ${VENV:-} ]]; then
        # One for each list, since dbt and mypy need different versions of a package.
        VENV=$PGCOLUMNAR_CACHE/venv-$(cat requirements.txt "$requirements" | cksum | cut -d' ' -f1)
        stamp=$VENV/installed
        if [[ ! -f $stamp ]]; then
            python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "Python 3.11 or later is needed"
            echo "pgcolumnar: installing $requirements into $VENV" >&2
            [[ -x $VENV/bin/pip ]] || create_venv "$VENV" >&2
            "$VENV/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements" >&2
            touch "$stamp"
        fi
    fi
    prepend PATH "$VENV/bin"
}

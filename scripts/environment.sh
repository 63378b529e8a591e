# Sourced by the other scripts: enters the checkout and its .venv, making that if need be.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Prints the first of the given interpreters that is Python 3.<minor> or later.
find_python() {
    local minor=$1 candidate
    shift
    for candidate in "$@"; do
        if "$candidate" -c "import sys; sys.exit(sys.version_info < (3, $minor))" 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    return 1
}

# Installs the checkout with the given extras, unless pyproject.toml is as it was last time.
install_factfold() {
    local stamp=".venv/installed-${1:-core}"
    cmp -s pyproject.toml "$stamp" && return
    echo "Installing factfold${1:+[$1]} into .venv" >&2
    pip install --quiet --editable ".${1:+[$1]}" >&2
    cp pyproject.toml "$stamp"
}

if [ ! -x .venv/bin/pip ]; then
    python=$(find_python 11 "${PYTHON:-python3}" python3.{11,12,13,14} python) || {
        echo "factfold needs Python 3.11 or later: install it, or name it in PYTHON" >&2
        exit 2
    }
    "$python" -m venv .venv
fi
export PATH="$PWD/.venv/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1

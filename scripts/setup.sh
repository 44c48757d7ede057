# shellcheck shell=bash
# Sourced from the repository's root. Installs what the tests and linters need beyond Rust, and puts
# it on PATH. Python, Node and conda packages go under target/test-tools, and system packages come
# from apt.

export TIDEGATE_TEST_TOOLS="$PWD/target/test-tools"
mkdir -p "$TIDEGATE_TEST_TOOLS"

# need COMMAND PACKAGE: installs the Debian package unless the command is there.
need() {
  command -v "$1" >/dev/null && return
  apt_install "$2" || {
    echo "error: $1 is missing. Install it (Debian's package is $2) and run this again." >&2
    return 1
  }
}

apt_install() {
  command -v apt-get >/dev/null || return 1
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  [ "$(id -u)" -eq 0 ] || as_root=(sudo "${as_root[@]}")
  [ -n "${apt_updated:-}" ] || "${as_root[@]}" apt-get update -qq
  apt_updated=1
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# python_env NAME REQUIREMENTS: a virtual environment at $TIDEGATE_TEST_TOOLS/NAME.
python_env() {
  local env="$TIDEGATE_TEST_TOOLS/$1"
  cmp -s "$2" "$env/requirements.txt" && return
  need python3 python3
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
  python3 -m venv --clear "$env"
  "$env/bin/pip" install -q --disable-pip-version-check -r "$2"
  cp "$2" "$env/requirements.txt"
}

# node_env DIR: installs DIR/package.json's packages in DIR/node_modules.
node_env() {
  cmp -s "$1/package.json" "$1/node_modules/.installed.json" && return
  need npm npm
  npm install --prefix "$1" --no-package-lock --no-audit --no-fund --loglevel=error
  cp "$1/package.json" "$1/node_modules/.installed.json"
}

# conda_env NAME PACKAGE...: conda-forge's programs that Debian lacks, in $TIDEGATE_TEST_TOOLS/NAME/bin.
conda_env() {
  local env="$TIDEGATE_TEST_TOOLS/$1"
  shift
  [ "$(cat "$env/packages.txt" 2>/dev/null)" = "$*" ] && return
  command -v micromamba >/dev/null || {
    echo "error: micromamba is missing, and is needed to install $* from conda-forge. Install it and run this again." >&2
    return 1
  }
  rm -rf "$env"
  micromamba create --yes --quiet --prefix "$env" --override-channels --channel conda-forge "$@" || return
  echo "$*" >"$env/packages.txt"
}

export PATH="$PATH:/usr/sbin"
for part in scripts/setup/*.sh; do
  # shellcheck source=/dev/null
  source "$part"
done

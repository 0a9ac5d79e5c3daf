# How the scripts beside this one install packages of conda-forge.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

die() {
  echo "error: $*" >&2
  exit 1
}

solver() {
  local name
  for name in micromamba mamba conda; do
    if command -v $name >/dev/null; then
      echo $name
      return
    fi
  done
  echo rattler
}

fetch_rattler() {
  local target=$root/.solver
  [ ! -d "$target/rattler" ] || return 0
  command -v python3 >/dev/null || die "install micromamba, or Python 3.10 or later, and try again"
  echo "No conda solver was found, so py-rattler goes into $target"
  local python=python3
  if ! python3 -m pip --version >/dev/null 2>&1; then
    python3 -m venv "$target/venv" || die "install micromamba, or pip for Python, and try again"
    python=$target/venv/bin/python
  fi
  "$python" -m pip install --quiet --target "$target" 'py-rattler==0.30.*' ||
    die "pip could not install py-rattler; check the network, or install micromamba"
}

tool=${BATON_SOLVER:-$(solver)}

# solve create|install FOLDER PACKAGE...
solve() {
  if [ "$tool" = rattler ]; then
    fetch_rattler
    PYTHONPATH=$root/.solver python3 "$root/scripts/solve.py" "${@:2}"
  else
    "$tool" "$1" --yes --quiet --prefix "$2" --override-channels --channel conda-forge "${@:3}"
  fi
}

# create_environment FOLDER PACKAGE...: replaces the folder.
create_environment() {
  rm -rf "$1"
  solve create "$@"
}

# update_environment FOLDER PACKAGE...: touches only the packages' own files.
update_environment() { solve install "$@"; }

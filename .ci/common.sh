# shellcheck shell=bash
# What .ci/run and the steps in scripts of their own share. Each of them begins by sourcing it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [[ -z "${HATMATRIX_REFERENCE_DATA:-}" && -d ../shared/data/outside ]]; then
  HATMATRIX_REFERENCE_DATA=$(realpath ../shared/data/outside)
  export HATMATRIX_REFERENCE_DATA
fi
export MPLBACKEND=Agg

# Name a folder in HATMATRIX_CI_FOLDER to keep what a step installs and builds for its next run.
if [[ -n "${HATMATRIX_CI_FOLDER:-}" ]]; then
  scratch=$(realpath --canonicalize-missing "$HATMATRIX_CI_FOLDER/$(basename "$0")")
  mkdir -p "$scratch"
else
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
fi

# Installs these Debian packages, if any is missing.
debian_packages() {
  dpkg --status "$@" &>/dev/null && return
  local as_root=()
  [[ $EUID == 0 ]] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=600 "$@" >/dev/null
}

# Makes the environment $1 from conda-forge, unless it is there. The rest is for micromamba.
conda_environment() {
  [[ -d $1 ]] || micromamba create --quiet --yes --channel conda-forge --prefix "$@"
}

# Prints what the package and its tests need, one requirement a line.
test_requirements() {
  python3 - <<'PYTHON'
import tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
extras = project["optional-dependencies"]
own_extras, *others = extras["test"]
for extra in own_extras.removeprefix("hatmatrix[").removesuffix("]").split(","):
    others += extras[extra]
print(*project["dependencies"], *others, sep="\n")
PYTHON
}

# Builds with these options for CMake, and leaves the whole package in $scratch/package.
cross_build() {
  local tools=$scratch/tools/bin
  [[ -d $tools ]] || python3 -m venv "$scratch/tools"
  "$tools/pip" install --quiet --disable-pip-version-check --constraint .ci/tools.txt \
    cmake ninja pybind11
  "$tools/cmake" -S . -B "$scratch/build" -G Ninja --log-level=WARNING \
    -DCMAKE_MAKE_PROGRAM="$tools/ninja" -DCMAKE_BUILD_TYPE=Release -DHATMATRIX_WERROR=ON \
    -Dpybind11_DIR="$("$tools/python" -m pybind11 --cmakedir)" "$@"
  "$tools/cmake" --build "$scratch/build" -- --quiet
  rm -rf "$scratch/package"
  cp -r python "$scratch/package"
  rm -f "$scratch"/package/hatmatrix/_native/*.so # this machine's, from a build in place
  "$tools/cmake" --install "$scratch/build" --prefix "$scratch/package" >/dev/null
}

# Installs the package and what its tests need for the Python $1, in an environment that it then
# activates. HATMATRIX_ISA, if set, is the one instruction set to build.
install_for() {
  [[ -d $scratch/venv ]] || "$1" -m venv "$scratch/venv"
  source "$scratch/venv/bin/activate"
  pip install --quiet --disable-pip-version-check ".[test]" -Cbuild-dir="$scratch/build" \
    -Ccmake.define.HATMATRIX_WERROR=ON -Ccmake.define.HATMATRIX_ISA="${HATMATRIX_ISA:-}"
}

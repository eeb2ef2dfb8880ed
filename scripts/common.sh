# Shared by the scripts in this folder. It is sourced, and moves to the root of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1

BUILD_PACKAGES=(
  g++ cmake ninja-build ccache pkg-config libboost1.81-dev libcapnp-dev capnproto libjemalloc-dev
  libspdlog-dev libfmt-dev libtomlplusplus-dev libcli11-dev libxxhash-dev liblz4-dev libssl-dev
  libcurl4-openssl-dev
)
TEST_PACKAGES=(libgtest-dev libgmock-dev libbenchmark-dev iproute2 python3-dev python3-venv)
TEST_PACKAGES+=(libhiredis-dev nftables chromium chromium-driver fonts-dejavu-core)
SANITIZER_PACKAGES=(clang-16 libclang-rt-16-dev llvm-16)
LINT_PACKAGES=(clang-format-22 clang-tidy-22)
MINIO_PREFIX=$PWD/build/minio
KUBERNETES_PREFIX=$PWD/build/kubernetes

say() { echo "$*" >&2; }

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# need_packages PACKAGE...: installs the missing ones on Debian 12, and names them elsewhere.
need_packages() {
  local package missing=()
  if ! grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release; then
    say "This is not Debian 12, so nothing is installed for you. Sluice needs your system's"
    say "equivalents of: $*"
    return
  fi
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    say "Run this as root first: apt-get install ${missing[*]}"
    exit 1
  fi
  say "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# without_services COMMAND...: keeps the packages that it installs from starting their daemons.
without_services() (
  policy=/usr/sbin/policy-rc.d
  # A machine that has a policy keeps it.
  if [[ ! -e $policy ]]; then
    trap 'as_root rm "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install /dev/stdin "$policy"
  fi
  "$@"
)

need_python_tools() {
  cmp -s scripts/requirements.txt .venv/requirements.txt && return
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check -r scripts/requirements.txt
  cp scripts/requirements.txt .venv/requirements.txt
}

# The cluster managers get an environment of their own, because what they bring along would change
# how Dask and Ray behave in the other tests.
need_cluster_managers() {
  local wanted
  wanted=$(cat scripts/requirements.txt scripts/requirements-clusters.txt)
  [[ $wanted == "$(cat .venv/clusters/requirements.txt 2>/dev/null)" ]] && return
  [[ -x .venv/clusters/bin/pip ]] || python3 -m venv .venv/clusters
  # A constraint cannot name extras.
  .venv/clusters/bin/pip install --quiet --disable-pip-version-check \
    --constraint <(sed 's/\[.*\]//' scripts/requirements.txt) -r scripts/requirements-clusters.txt
  echo "$wanted" >.venv/clusters/requirements.txt
}

# Debian has promtool only in the package of the server, which would start if it were installed.
need_promtool() {
  if command -v promtool >/dev/null || [[ -x .venv/bin/promtool ]]; then return; fi
  if ! command -v apt-get >/dev/null; then
    say "The tests of /metrics need promtool, which comes with Prometheus."
    return
  fi
  local folder
  folder=$(mktemp -d)
  (cd "$folder" && apt-get download -qq prometheus 2>/dev/null) ||
    { as_root apt-get update -qq && (cd "$folder" && apt-get download -qq prometheus); }
  dpkg-deb --extract "$folder"/*.deb "$folder"
  mv "$folder/usr/bin/promtool" .venv/bin/
  rm -r "$folder"
}

# need_conda PREFIX ARGUMENT...: makes an environment from conda-forge, unless it is there as asked.
need_conda() {
  [[ $* == "$(cat "$1/asked.txt" 2>/dev/null)" ]] && return
  if ! command -v micromamba >/dev/null; then
    say "This needs micromamba, which installs from conda-forge: ${*:2}"
    exit 1
  fi
  rm -rf "$1"
  micromamba create --quiet --yes --channel conda-forge --prefix "$@" >&2
  echo "$*" >"$1/asked.txt"
}

# Neither Debian nor PyPI has MinIO's server, so it comes from conda-forge.
need_minio() {
  export PATH=$PATH:$MINIO_PREFIX/bin
  if command -v minio >/dev/null; then return; fi
  if ! command -v micromamba >/dev/null; then
    say "These tests need MinIO. Put its server on the PATH, or micromamba, which then installs it."
    exit 1
  fi
  micromamba create --quiet --yes --prefix "$MINIO_PREFIX" --channel conda-forge minio-server
}

# Debian has no Kubernetes servers, so they come from conda-forge.
need_kubernetes() {
  need_conda "$KUBERNETES_PREFIX" \
    kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm=4 etcd
}

# configure ON|OFF: sets up build/, with or without tests, benchmarks and the Python extension.
configure() {
  local launcher=
  if command -v ccache >/dev/null; then launcher=ccache; fi
  cmake --preset release --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER="$launcher" \
    -DSLUICE_BUILD_TESTS="$1" -DSLUICE_BUILD_BENCHMARKS="$1" -DSLUICE_BUILD_PYTHON="$1" >/dev/null
}

# pip_build_options FOLDER: makes pip compile as build/ does, so that ccache has most objects.
pip_build_options() {
  printf -- '--config-settings=%s\n' "build-dir=$1" cmake.define.SLUICE_WERROR=ON \
    "cmake.define.CMAKE_CXX_COMPILER=${CXX:-c++}"
  if command -v ccache >/dev/null; then
    echo --config-settings=cmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache
  fi
}

# compile_preset PRESET TARGET: builds in that preset's own folder.
compile_preset() {
  cmake --preset "$1" --log-level=WARNING >/dev/null
  cmake --build --preset "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$2"
}

# compile [TARGET]
compile() {
  cmake --build --preset release --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    --target "${1:-all}"
}

# Runs a command where only loopback exists, so that nothing can reach a real metadata service.
isolated() {
  local enter=(unshare --net --map-root-user sh -c
    'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh)
  if "${enter[@]}" true 2>/dev/null; then
    "${enter[@]}" "$@"
  else
    say "No network namespace can be made here, so this uses this machine's loopback."
    "$@"
  fi
}

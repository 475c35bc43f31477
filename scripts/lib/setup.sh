# shellcheck shell=bash
# Set-up that the scripts share. Source it from the repository's root.

BUILD_PACKAGES=(
  ccache cmake g++ ninja-build pkg-config
  libabsl-dev libcli11-dev libfmt-dev libhwy-dev libspdlog-dev libyaml-cpp-dev nlohmann-json3-dev
  libgrpc++-dev libprotobuf-dev protobuf-compiler protobuf-compiler-grpc
  prometheus-cpp-dev libcivetweb-dev libcurl4-openssl-dev zlib1g-dev
  libgmock-dev libgtest-dev
)

say() { printf '\n== %s\n' "$*" >&2; }

# Installs those of the Debian or Ubuntu packages that are missing. Nothing else uses sudo.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "This is not Debian or Ubuntu; assuming that you have the equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  say "Installing missing packages${as_root[*]:+ with sudo}: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

configure() {
  need_packages "${BUILD_PACKAGES[@]}"
  cmake --preset "$1" ${CI:+-DHOTROW_WERROR=ON}
}

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  configure "$preset"
  say "Building $preset"
  cmake --build --preset "$preset" --parallel "$(nproc)" ${1:+--target "$@"}
}

# Puts a Python with TorchRec, FBGEMM and the linters on PATH. It takes 6 GB, so checkouts share it.
need_python() {
  local requirements=tests/peer/requirements.txt digest venv
  digest=$(sha256sum <"$requirements" | cut -c1-12)
  venv=${XDG_CACHE_HOME:-$HOME/.cache}/hotrow/python-$digest
  if [[ ! -e $venv/complete ]]; then
    need_packages python3-venv
    say "Installing $requirements into $venv"
    /usr/bin/python3 -m venv --clear "$venv"
    grep -v '^torchrec' "$requirements" | "$venv/bin/pip" install --quiet -r /dev/stdin
    # TorchRec asks for fbgemm-gpu, whose CUDA build would replace the CPU one.
    "$venv/bin/pip" install --quiet --no-deps "$(grep '^torchrec' "$requirements")"
    touch "$venv/complete"
  fi
  PATH=$venv/bin:$PATH
  # PyPI's torch holds two copies of its CPU detection. Without this, FBGEMM binds to the one that
  # is never filled in, sees no AVX2, and runs its reference kernels, which are many times slower.
  export TORCH_USE_RTLD_GLOBAL=1
}

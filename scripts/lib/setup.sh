# shellcheck shell=bash
# Set-up that the scripts share. Source it from the repository's root.

BUILD_PACKAGES=(
  ccache cmake g++ ninja-build pkg-config
  libabsl-dev libcli11-dev libfmt-dev libhwy-dev libspdlog-dev liburing-dev libyaml-dev
  libmicrohttpd-dev libxxhash-dev nlohmann-json3-dev
  libgrpc++-dev libprotobuf-dev libssl-dev protobuf-compiler protobuf-compiler-grpc
  prometheus-cpp-dev libcivetweb-dev libcurl4-openssl-dev zlib1g-dev
  libboost-context-dev libgmock-dev libgtest-dev openssl
)

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/hotrow

say() { printf '\n== %s\n' "$*" >&2; }

missing_packages() {
  local package
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      echo "$package"
    fi
  done
}

# Installs those of the Debian or Ubuntu packages that are missing. Nothing else uses sudo.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "This is not Debian or Ubuntu; assuming that you have the equivalents of: $*"
    return
  fi
  local missing as_root=()
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  say "Installing missing packages${as_root[*]:+ with sudo}: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# onnxruntime_folder cpu|cuda|rocm prints a folder for cmake/onnxruntime.cmake. It has ONNX Runtime's
# libraries, which are taken once from the wheel for that hardware. Any of them can score on a CPU.
onnxruntime_folder() {
  local -A wheels=([cpu]=onnxruntime==1.28.0 [cuda]=onnxruntime-gpu==1.28.0
    [rocm]=onnxruntime-migraphx==1.27.1)
  local wheel=${wheels[$1]}
  local folder=$CACHE/${wheel/==/-}
  if [[ ! -e $folder/complete ]]; then
    need_packages python3-venv >&2
    say "Unpacking $wheel into $folder"
    local unpacked=$folder/venv/unpacked/onnxruntime
    rm -rf "$folder"
    /usr/bin/python3 -m venv "$folder/venv" &&
      "$folder/venv/bin/pip" install --quiet --no-deps --target "${unpacked%/*}" "$wheel" >&2 &&
      mv "$unpacked"/capi/libonnxruntime.so.1.* "$folder/libonnxruntime.so.1" &&
      mv "$unpacked"/capi/libonnxruntime_providers_*.so "$folder" &&
      install -D -m 644 -t "$folder/licences" "$unpacked"/{LICENSE,ThirdPartyNotices.txt} || return
    rm -rf "$folder/venv" "$folder"/*tensorrt*
    touch "$folder/complete"
  fi
  echo "$folder"
}

# configure PRESET [CMAKE_OPTION...]
configure() {
  need_packages "${BUILD_PACKAGES[@]}"
  local runtime
  runtime=$(onnxruntime_folder cpu)
  cmake --preset "$1" -DHOTROW_ONNXRUNTIME="$runtime" ${CI:+-DHOTROW_WERROR=ON} "${@:2}"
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
  venv=$CACHE/python-$digest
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

has_nvcc() { command -v nvcc >/dev/null || [[ -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]]; }

need_hipcc() { need_packages hipcc libamdhip64-dev rocm-device-libs; }

# Installs both vendors' compilers, so that the next build makes both plug-ins. No GPU is needed.
need_gpu_toolkits() {
  need_hipcc
  if has_nvcc; then return; fi
  local venv=$CACHE/cuda-13.0
  if [[ ! -e $venv/complete ]]; then
    need_packages python3-venv
    say "Installing NVIDIA's compiler into $venv"
    /usr/bin/python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet 'cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.*'
    touch "$venv/complete"
  fi
  CUDA_HOME=$(echo "$venv"/lib/python3*/site-packages/nvidia/cu13)
  export CUDA_HOME
}

# Prints the folder of a CUDA 12 toolkit, whose programs run on older drivers than CUDA 13's do. It
# comes from conda-forge, because NVIDIA's wheels for CUDA 12 have no nvcc.
cuda12_folder() {
  local platform=linux-$HOSTTYPE
  platform=${platform/x86_64/64}
  conda_prefix cuda-nvcc-tools=12.9 "cuda-nvcc-dev_$platform=12.9" cuda-nvvm-impl=12.9 \
    "cuda-cudart-dev_$platform=12.9"
}

# Builds build/cuda12/libhotrow_cuda.so, which can take the place of the one in build/release.
build_cuda12_plugin() {
  local toolkit
  toolkit=$(cuda12_folder)
  configure cuda12 -DHOTROW_NVCC="$toolkit/bin/nvcc"
  say "Building the CUDA 12 plug-in"
  cmake --build --preset cuda12 --parallel "$(nproc)"
}

# Puts NVIDIA's cuobjdump and nvdisasm on PATH. They read the machine code in a CUDA plug-in.
need_cuda_disassembler() {
  local version=13.4.92
  local venv=$CACHE/cuda-disassembler-$version
  if [[ ! -e $venv/complete ]]; then
    need_packages python3-venv
    say "Installing NVIDIA's disassembler into $venv"
    /usr/bin/python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --no-deps nvidia-cuda-{cuobjdump,nvdisasm}=="$version" || return
    touch "$venv/complete"
  fi
  PATH=$(echo "$venv"/lib/python3*/site-packages/nvidia/cu13/bin):$PATH
}

# What `cpack` needs to make a Debian package.
# shellcheck disable=SC2034  # For the scripts that source this.
PACKAGING_PACKAGES=(dpkg-dev file)

# Prints a folder that holds these packages from conda-forge, and installs them there once.
conda_prefix() {
  local prefix
  prefix=$CACHE/conda-$(sha256sum <<<"$*" | cut -c1-12)
  if [[ ! -e $prefix/complete ]]; then
    if ! command -v micromamba >/dev/null; then
      say "Install micromamba first. It is needed to get these from conda-forge: $*"
      return 1
    fi
    say "Installing into $prefix: $*"
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      "$@" >&2 || return
    touch "$prefix/complete"
  fi
  echo "$prefix"
}

# Puts an S3 server (SeaweedFS's weed) on PATH, with the rclone and the shell of the chart's sidecar.
need_s3() {
  need_packages busybox
  local server rclone
  server=$(conda_prefix seaweedfs=4.18) && rclone=$(conda_prefix rclone=1.73.3) || return
  PATH=$PATH:$server/bin:$rclone/bin
}

# Prints a folder that holds a compiler and all that a build needs, from conda-forge. They are
# unpinned, and installed afresh each month, as the point is to meet the current releases.
current_libraries() {
  local prefix
  prefix=$(CACHE=$CACHE/$(date +%Y-%m) conda_prefix libgrpc libprotobuf libabseil cli11 fmt libhwy \
    liburing nlohmann_json openssl prometheus-cpp 'spdlog>=1.15' xxhash yaml zlib \
    cxx-compiler pkg-config libmicrohttpd gtest gmock libboost-devel) || return
  micromamba list --prefix "$prefix" | grep -E ' (libgrpc|libprotobuf|libabseil|gxx) ' >&2
  echo "$prefix"
}

# Puts Debian's prometheus and promtool on PATH. Installing the package would start a service.
need_prometheus() {
  local root=$CACHE/prometheus
  if [[ ! -e $root/complete ]]; then
    say "Unpacking Prometheus into $root"
    mkdir -p "$root/lists/partial"
    local apt=(apt-get -qq -o Dir::State::Lists="$root/lists" -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update
    (cd "$root" && "${apt[@]}" download prometheus && dpkg --extract prometheus_*.deb .)
    rm -rf "$root/lists" "$root"/*.deb
    touch "$root/complete"
  fi
  PATH=$root/usr/bin:$PATH
}

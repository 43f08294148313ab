#!/usr/bin/env bash
# The project's tasks. Each installs what it needs on Debian.
set -euo pipefail
cd "$(dirname "$0")"
export CARGO_TARGET_DIR=target

usage() {
  cat <<'END'
./do demo        build hrr, then capture, replay and verify a HIP program, with no GPU
./do test        check formatting, lint, and run every test that needs no GPU
./do check       the same, less installing, the older runtimes and the newer chips: for use between commits
./do python      only build a wheel, and test the Python package: [PYTEST-ARGUMENT...]
./do dist        build the wheel and the release archive, in target/dist
./do audit       check the dependencies for advisories, licences and sources
./do lint        only check formatting and lint
./do nvidia      run the tests that need an NVIDIA GPU and nvcc
./do nvidia-kit  only build those tests, into target/nvidia, for a GPU machine without Rust
./do frameworks  round-trip PyTorch, Triton, CuPy and JAX programs on an NVIDIA GPU
./do libraries   round-trip rocBLAS, Triton, llama.cpp and more on the software GPU: [NAME...]
./do bench       measure the cost of capture and replay against the targets
./do fuzz        fuzz the readers of traces and code objects: [SECONDS [NAME]]
END
}

# Installs those of the named packages that are missing.
packages() {
  local missing=() package as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "do: this is not Debian or Ubuntu, so install the like of these yourself: $*" >&2
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Installs Python packages into an environment of the project's own.
python_packages() {
  packages python3-venv
  [[ -x target/python/bin/pip ]] || /usr/bin/python3 -m venv target/python
  target/python/bin/pip install --quiet "$@"
}

# Installs a package from conda-forge into a folder of target.
conda_package() {
  local prefix=$PWD/target/$1 package=$2 client
  [[ ! -e $prefix/installed ]] || return 0
  rm -rf "$prefix"
  if client=$(command -v micromamba || command -v mamba || command -v conda); then
    "$client" create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$package"
  else
    python_packages -r setup/requirements.txt
    target/python/bin/python setup/conda_install.py "$package" "$prefix"
  fi
  touch "$prefix/installed"
}

# Installs one version of AMD's runtime.
rocm() {
  conda_package "rocm/$1" "hip-runtime-amd=$1"
}

# Unpacks ROCm 7 with its compiler, OpenMP and OpenCL, ROCm 6.4, the tools that tests run beside them,
# and any more packages. It fails where Debian's packages cannot be had, or a mount namespace cannot.
rocm7() {
  packages debian-archive-keyring util-linux mount
  setup/unpack-rocm7 hipcc libamdhip64-dev libamdhip64-6 g++ \
    {clang,clang-tools,lld,liboffload}-21 liboffload-21-dev libomp-22-dev gcc-offload-amdgcn \
    rocm-opencl-icd ocl-icd-opencl-dev librccl-dev \
    bash coreutils dash grep python3 sed util-linux "$@" && setup/with-rocm7 true
}

# Checks the dependencies. With no arguments that includes advisories, which come from GitHub.
audit() {
  conda_package deny cargo-deny=0.19.0
  target/deny/bin/cargo-deny --locked check "$@"
}

# Builds a wheel into a folder. Any more arguments are maturin's.
wheel() {
  python_packages -r setup/requirements.txt
  rm -rf "$1"
  PATH=$PWD/target/python/bin:$PATH MATURIN_PEP517_ARGS=${*:2} \
    pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$1" .
}

# Builds the wheel and the release archive, both for glibc 2.28.
dist() {
  local name hrr=target/wheel/scripts/hrr cc=$PWD/setup/portable-cc
  packages build-essential
  conda_package sysroot sysroot_linux-64=2.28
  HRR_SYSROOT=$PWD/target/sysroot/x86_64-conda-linux-gnu/sysroot CARGO_TARGET_DIR=$PWD/target/portable \
    CC=$cc CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=$cc wheel target/dist --compatibility manylinux_2_28
  name=$($hrr --version | tr ' ' -)-x86_64-linux
  local top=target/dist/$name
  install -D -t "$top/bin" $hrr
  install -D -m 644 -t "$top/include" include/hrr.h
  install -D -m 644 -t "$top/share/doc/hrr" README.md CONTRIBUTING.md LICENSE-*
  find docs -xtype f -exec install -D -m 644 {} "$top/share/doc/hrr/{}" \;
  mkdir -p "$top"/share/{man/man1,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
  $hrr man >"$top/share/man/man1/hrr.1"
  $hrr completions bash >"$top/share/bash-completion/completions/hrr"
  $hrr completions zsh >"$top/share/zsh/site-functions/_hrr"
  $hrr completions fish >"$top/share/fish/vendor_completions.d/hrr.fish"
  tar -C target/dist --owner=0 --group=0 --sort=name -czf "$top.tar.gz" "$name"
  rm -r "$top"
  ls -1 target/dist/*
}

# Installs headers from PyPI: CUDA's, for the table to be checked against, and those of NVTX.
cuda_headers() {
  local version=13.5.76
  [[ ! -e target/cuda/with-nvtx-$version ]] || return 0
  rm -rf target/cuda
  python_packages --no-deps --target target/cuda "nvidia-cuda-runtime==$version" "nvidia-nvtx==$version"
  touch "target/cuda/with-nvtx-$version"
}

build() {
  packages build-essential hipcc libamdhip64-dev
  cargo build --release --locked -p hrr
}

demo() {
  build
  mkdir -p target/demo
  hipcc --offload-arch=gfx90a -std=c++17 -O2 fixtures/vector_add.hip -o target/demo/vector_add
  target/release/hrr capture --gpu soft --force -o target/demo/trace.hrr target/demo/vector_add
  target/release/hrr replay --gpu soft target/demo/trace.hrr
}

# The version of LLVM behind a hipcc. The linter must be of the same.
llvm_of() {
  "$@" --offload-arch=gfx90a --version 2>/dev/null | sed -n 's/.*clang version \([0-9]*\).*/\1/p'
}

lint() {
  packages build-essential hipcc libamdhip64-dev libopenmpi-dev shellcheck
  cargo fmt --check
  cargo clippy --locked --all-targets -- -D warnings
  shellcheck ./do .ci/run setup/{portable-cc,tidy,unpack-rocm7,with-rocm7}
  audit licenses bans sources
  cuda_headers
  python_packages -r setup/requirements.txt
  target/python/bin/ruff format --check --no-cache setup fixtures bench python tests
  target/python/bin/ruff check --no-cache setup fixtures bench python tests
  target/python/bin/mypy --strict --cache-dir target/mypy setup python/hrr fixtures/ways_in fixtures/failures
  target/python/bin/mypy --strict --cache-dir target/mypy --config-file bench/mypy.ini bench fixtures/libraries

  local llvm
  llvm=$(llvm_of hipcc)
  packages "clang-tidy-$llvm"
  find fixtures bench -name '*.hip' -not -path 'fixtures/libraries/*' -not -name 'rocm7_*' -print0 |
    xargs -0 -n 1 -P "$(nproc)" setup/tidy "clang-tidy-$llvm" -isystem target/cuda/nvidia/cu13/include
  setup/tidy "clang-tidy-$llvm" -include hip/hip_runtime.h cli/src/self_test/kernels.hip
}

# Lints files that need the headers of ROCm 7.
lint_on_rocm7() {
  local linter
  linter=clang-tidy-$(llvm_of setup/with-rocm7 hipcc)
  setup/unpack-rocm7 "$linter"
  printf '%s\0' "$@" | xargs -0 -n 1 -P "$(nproc)" setup/with-rocm7 setup/tidy "$linter"
}

# Lints, and runs `cargo test` with these arguments.
lint_and_test() {
  local features=()
  lint
  packages chromium clang-19 clang-tools-19 lld-19 llvm-19 llvm-22 gdb git mandoc openmpi-bin python3 valgrind
  rocm 6.3.3
  rocm 6.0.2
  if rocm7; then
    lint_on_rocm7 fixtures/*/rocm7_*.hip fixtures/{through_hsa,distributed}/*.c
  else
    echo "do: ROCm 7 could not be set up, so the tests run on 6.3.3, and those that need 7 are skipped" >&2
    features=(--features hrr/without-rocm7)
  fi
  cargo fetch --locked
  cargo test --release --locked "${features[@]}" "$@"
}

# Installs a wheel into a new environment, and runs pytest there with these arguments. The wheel is
# built for this machine, which is quicker; the test of installing tries that of `./do dist`.
python_tests() {
  packages build-essential hipcc libamdhip64-dev
  rocm 6.3.3
  wheel target/test-wheel
  /usr/bin/python3 -m venv --clear target/test-python
  target/test-python/bin/pip install --quiet --constraint setup/requirements.txt \
    target/test-wheel/*.whl pytest pytest-timeout pytest-xdist
  target/test-python/bin/pytest -p no:cacheprovider tests/python "$@"
}

all_tests() {
  lint_and_test
  python_tests
  target/release/hrr replay --gpu soft tests/golden --junit target/golden.xml
}

check() {
  lint_and_test -- --skip cargo_and_the_archive --skip ::rocm6 --skip ::system --skip newer_chips
  python_tests
}

libraries() {
  if ! rocm7 lib{rocblas,hipblaslt,hipblas-common,rocfft,rocrand,rocsparse,rocsolver,rocthrust}-dev \
    llama.cpp-tools libggml0-backend-hip; then
    echo "do: the libraries need Debian's ROCm 7, which could not be set up; see the message above" >&2
    exit 2
  fi
  [[ -d target/libraries/python ]] || python_packages --target target/libraries/python -r setup/libraries.txt
  lint_on_rocm7 fixtures/libraries/*.hip bench/programs/rocm7_*.hip
  build
  target/python/bin/python bench/libraries.py --hrr target/release/hrr "$@"
}

nvidia_kit() {
  local tests
  tests=$(cargo test --release --locked --no-run --test end_to_end --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*end_to_end[^"]*\)".*/\1/p')
  mkdir -p target/nvidia
  strip -o target/nvidia/tests "$tests"
  packages b3sum
  cp "$(command -v b3sum)" target/nvidia
  # The package and pytest, beside the PyTorch and the NumPy that the GPU machine has.
  wheel target/test-wheel
  rm -rf target/nvidia/python
  python_packages --no-compile --target target/nvidia/python --constraint setup/requirements.txt pytest
  python_packages --no-compile --target target/nvidia/python --upgrade --no-deps target/test-wheel/*.whl
  ln -f target/nvidia/python/bin/hrr target/nvidia/hrr
}

nvidia() {
  if ! command -v nvcc >/dev/null || ! nvidia-smi --query-gpu=name,driver_version --format=csv; then
    echo "do: these tests need an NVIDIA GPU, its driver, and nvcc on the PATH" >&2
    exit 2
  fi
  if command -v cargo >/dev/null; then
    nvidia_kit
  elif [[ ! -x target/nvidia/tests ]]; then
    echo "do: install Rust, or run './do nvidia-kit' elsewhere and copy target/nvidia here" >&2
    exit 2
  fi
  # Processes take turns on a GPU, and too many would close the windows of the races.
  HRR_TEST_BINARY=$PWD/target/nvidia/hrr target/nvidia/tests --ignored --test-threads 4 "$@"
  if (($# == 0)) || [[ " $* " == *" python_package "* ]]; then
    PATH=$PWD/target/nvidia/python/bin:$PATH PYTHONPATH=$PWD/target/nvidia/python \
      python3 -m pytest -p no:cacheprovider tests/python/test_nvidia.py
  fi
}

# The tests leave the first inputs in target/fuzz, where what is found stays too.
fuzz() {
  local name host=x86_64-unknown-linux-gnu
  local flags=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
  packages build-essential
  [[ -d target/fuzz/trace && -d target/fuzz/code_object ]] || all_tests
  for name in ${2:-trace code_object}; do
    RUSTFLAGS=${flags[*]} cargo build --release --locked --target "$host" -p hrr-fuzz \
      --features libfuzzer-sys --example "$name"
    "target/$host/release/examples/$name" "target/fuzz/$name" -artifact_prefix="target/fuzz/$name-" \
      -max_total_time="${1:-1800}" -rss_limit_mb=2048 -timeout=10 -max_len=32768 -print_final_stats=1
  done
}

# Runs a script of bench/ with the Python on the PATH, which is the one with the frameworks.
measure() {
  local hrr=target/release/hrr
  if command -v cargo >/dev/null; then
    packages b3sum python3
    if nvidia-smi >/dev/null 2>&1; then cargo build --release --locked -p hrr; else build; fi
  elif [[ -x target/nvidia/hrr ]]; then
    hrr=target/nvidia/hrr
  else
    echo "do: install Rust, or run './do nvidia-kit' elsewhere and copy target/nvidia here" >&2
    exit 2
  fi
  exec python3 "bench/$1.py" --hrr "$hrr" "${@:2}"
}

# With no names, it also runs the test that edits a trace of training.
frameworks() {
  (($# > 0)) || nvidia a_layer_that_was_scaled
  measure frameworks "$@"
}

case ${1:-} in
  demo) demo ;;
  test) all_tests ;;
  check) check ;;
  lint) lint ;;
  python) python_tests "${@:2}" ;;
  dist) dist ;;
  audit) audit ;;
  nvidia) nvidia "${@:2}" ;;
  nvidia-kit) nvidia_kit ;;
  frameworks) frameworks "${@:2}" ;;
  libraries) libraries "${@:2}" ;;
  fuzz) fuzz "${@:2}" ;;
  bench) measure targets "${@:2}" ;;
  *)
    usage >&2
    exit 2
    ;;
esac

#!/usr/bin/env bash
# The project's tasks. Each installs what it needs on Debian or Ubuntu.
set -euo pipefail
cd "$(dirname "$0")"
export CARGO_TARGET_DIR=target

usage() {
  cat <<'END'
./do demo        build hrr, then capture, replay and verify a HIP program, with no GPU
./do test        check formatting, lint, and run every test that needs no GPU
./do dist        build the release archive, in target/dist
./do audit       check the dependencies for advisories, licences and sources
./do lint        only check formatting and lint
./do nvidia      run the tests that need an NVIDIA GPU and nvcc
./do nvidia-kit  only build those tests, into target/nvidia, for a GPU machine without Rust
./do frameworks  round-trip PyTorch, Triton, CuPy and JAX programs on an NVIDIA GPU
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

# Checks the dependencies. With no arguments that includes advisories, which come from GitHub.
audit() {
  conda_package deny cargo-deny=0.19.0
  target/deny/bin/cargo-deny --locked check "$@"
}

# Builds the release archive. It needs only Rust and a C compiler.
dist() {
  local name hrr=target/release/hrr
  packages build-essential
  cargo build --release --locked -p hrr
  name=$($hrr --version | tr ' ' -)-x86_64-linux
  local top=target/dist/$name
  rm -rf target/dist
  install -D -s -t "$top/bin" $hrr
  install -D -m 644 -t "$top/include" include/hrr.h
  install -D -m 644 -t "$top/share/doc/hrr" README.md LICENSE-*
  install -D -m 644 -t "$top/share/doc/hrr/docs" docs/*
  mkdir -p "$top"/share/{man/man1,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}
  $hrr man >"$top/share/man/man1/hrr.1"
  $hrr completions bash >"$top/share/bash-completion/completions/hrr"
  $hrr completions zsh >"$top/share/zsh/site-functions/_hrr"
  $hrr completions fish >"$top/share/fish/vendor_completions.d/hrr.fish"
  tar -C target/dist --owner=0 --group=0 --sort=name -czf "$top.tar.gz" "$name"
  rm -r "$top"
  echo "$top.tar.gz"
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
  cargo build --release --locked
}

demo() {
  build
  mkdir -p target/demo
  hipcc --offload-arch=gfx90a -std=c++17 -O2 fixtures/vector_add.hip -o target/demo/vector_add
  target/release/hrr capture --gpu soft --force -o target/demo/trace.hrr target/demo/vector_add
  target/release/hrr replay --gpu soft target/demo/trace.hrr
}

lint() {
  packages build-essential hipcc libamdhip64-dev libopenmpi-dev shellcheck
  cargo fmt --check
  cargo clippy --locked --all-targets -- -D warnings
  shellcheck ./do .ci/run
  audit licenses bans sources
  cuda_headers
  python_packages -r setup/requirements.txt
  target/python/bin/ruff format --check --no-cache setup fixtures bench
  target/python/bin/ruff check --no-cache setup fixtures bench
  target/python/bin/mypy --strict --cache-dir target/mypy setup fixtures/ways_in fixtures/failures
  target/python/bin/mypy --strict --cache-dir target/mypy --config-file bench/mypy.ini bench

  # The linter must be of the same LLVM as hipcc's compiler.
  local llvm
  llvm=$(hipcc --offload-arch=gfx90a --version 2>/dev/null | sed -n 's/.*clang version \([0-9]*\).*/\1/p')
  packages "clang-tidy-$llvm"
  find fixtures bench -name '*.hip' -print0 | xargs -0 -P "$(nproc)" -I {} \
    "clang-tidy-$llvm" --quiet {} -- -x hip -std=c++17 -Wall --cuda-host-only --rocm-path=/usr \
    --offload-arch=gfx90a -nogpulib -fno-caret-diagnostics -isystem target/cuda/nvidia/cu13/include
}

all_tests() {
  build
  lint
  packages chromium clang-19 clang-tools-19 lld-19 llvm-19 git mandoc openmpi-bin python3 valgrind
  rocm 6.3.3
  rocm 6.0.2
  cargo fetch --locked
  cargo test --release --locked
  target/release/hrr replay --gpu soft tests/golden --junit target/golden.xml
}

nvidia_kit() {
  local tests
  tests=$(cargo test --release --locked --no-run --test end_to_end --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*end_to_end[^"]*\)".*/\1/p')
  mkdir -p target/nvidia
  strip -o target/nvidia/tests "$tests"
  strip -o target/nvidia/hrr target/release/hrr
  packages b3sum
  cp "$(command -v b3sum)" target/nvidia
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
    if nvidia-smi >/dev/null 2>&1; then cargo build --release --locked; else build; fi
  elif [[ -x target/nvidia/hrr ]]; then
    hrr=target/nvidia/hrr
  else
    echo "do: install Rust, or run './do nvidia-kit' elsewhere and copy target/nvidia here" >&2
    exit 2
  fi
  exec python3 "bench/$1.py" --hrr "$hrr" "${@:2}"
}

case ${1:-} in
  demo) demo ;;
  test) all_tests ;;
  lint) lint ;;
  dist) dist ;;
  audit) audit ;;
  nvidia) nvidia "${@:2}" ;;
  nvidia-kit) nvidia_kit ;;
  frameworks) measure frameworks "${@:2}" ;;
  fuzz) fuzz "${@:2}" ;;
  bench) measure targets "${@:2}" ;;
  *)
    usage >&2
    exit 2
    ;;
esac

# The same tasks as ./do, which needs no `just`.

# Build hrr, then capture, replay and verify a HIP program, with no GPU
demo:
    ./do demo

# Check formatting, lint, and run every test that needs no GPU
test:
    ./do test

# The same, less the test of installing and the older runtimes
check:
    ./do check

# Only build a wheel, and test the Python package
python *args:
    ./do python {{ args }}

# Build the wheel and the release archive
dist:
    ./do dist

# Check the dependencies for advisories, licences and sources
audit:
    ./do audit

# Only check formatting and lint
lint:
    ./do lint

# Run the tests that need an NVIDIA GPU and nvcc
nvidia *filter:
    ./do nvidia {{ filter }}

# Only build those tests, for a GPU machine without Rust
nvidia-kit:
    ./do nvidia-kit

# Round-trip PyTorch, Triton, CuPy and JAX programs on an NVIDIA GPU
frameworks *names:
    ./do frameworks {{ names }}

# Round-trip rocBLAS, Triton, llama.cpp and more on the software GPU
libraries *names:
    ./do libraries {{ names }}

# Measure the cost of capture and replay against the targets
bench *names:
    ./do bench {{ names }}

# Fuzz the readers of traces and code objects
fuzz *args:
    ./do fuzz {{ args }}

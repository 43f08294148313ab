"""Filters an image with CuPy. Uses cuFFT, cuBLAS, and kernels compiled by NVRTC."""

import cupy
import numpy
import rounds

SIDE = 1024

random = numpy.random.default_rng(0)
damping = cupy.asarray(random.random((SIDE, SIDE // 2 + 1), dtype=numpy.float32))
squash = cupy.ElementwiseKernel("float32 x", "float32 y", "y = tanhf(4 * x)", "squash")


def work() -> None:
    image = cupy.asarray(random.standard_normal((SIDE, SIDE), dtype=numpy.float32))
    for _ in range(200):
        image = squash(cupy.fft.irfft2(cupy.fft.rfft2(image) * damping))
    assert numpy.isfinite((image @ image.T).get()).all()


rounds.run(work)

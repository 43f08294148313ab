// The kernels of `hrr doctor --self-test`. The runtime's own hiprtc compiles them.

// programs.rs computes the same on the host.
__device__ unsigned mix(unsigned value) { return value * 0x9E3779B9U + 1; }

extern "C" __global__ void mix_in_place(unsigned *values, unsigned count) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) values[index] = mix(values[index]);
}

// Reaches each buffer only through a pointer in memory.
extern "C" __global__ void number_buffers(unsigned **buffers, unsigned count) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) *buffers[index] = mix(index);
}

// Times kernels on the device, and the plain loops that compute the same on one core.
#include "compare.h"

#include <numeric>

constexpr size_t side = 512, tile = 16, length = size_t{1} << 24, starts = size_t{1} << 17;
constexpr int grid = 4096, block = 256;

__global__ void saxpy(float scale, const float *x, float *y) {
  const unsigned at = global_index();
  if (at < length) y[at] = scale * x[at] + y[at];
}

__global__ void multiply(const float *a, const float *b, float *c) {
  __shared__ float left[tile][tile], right[tile][tile];
  const size_t x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * tile + y, column = blockIdx.x * tile + x;
  float sum = 0;
  for (size_t start = 0; start < side; start += tile) {
    left[y][x] = a[row * side + start + x];
    right[y][x] = b[(start + y) * side + column];
    __syncthreads();
    for (size_t k = 0; k < tile; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * side + column] = sum;
}

__host__ __device__ float five_points(const float *at) { return (at[-grid] + at[-1] + at[1] + at[grid]) / 4 - *at; }

__global__ void stencil(const float *from, float *to) {
  const int x = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  const int y = static_cast<int>(blockIdx.y * blockDim.y + threadIdx.y), at = y * grid + x;
  if (x > 0 && y > 0 && x < grid - 1 && y < grid - 1) to[at] = five_points(from + at);
}

__global__ void reduce(const unsigned *values, unsigned *sums) {
  __shared__ unsigned partial[block];
  partial[threadIdx.x] = values[global_index()];
  for (unsigned half = block / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}

// Neighbouring numbers take very different numbers of steps.
__host__ __device__ unsigned collatz_steps(unsigned value) {
  unsigned steps = 0;
  for (; value > 1; steps++) value = value % 2 == 1 ? 3 * value + 1 : value / 2;
  return steps;
}

__global__ void diverge(unsigned *steps) { steps[global_index()] = collatz_steps(global_index()); }

int main() {
  std::vector<float> x = numbers(length), y = x, c(side * side);
  float *device_x = upload(x), *device_y = upload(y), *device_c = upload(c);
  compare(
      "product",
      [&] { multiply<<<dim3(side / tile, side / tile), dim3(tile, tile)>>>(device_x, device_y, device_c); },
      [&] { host_product(x.data(), y.data(), c.data(), side); });
  compare(
      "saxpy", [&] { saxpy<<<length / block, block>>>(3, device_x, device_y); },
      [&] {
        for (size_t at = 0; at < length; at++) y[at] = 3 * x[at] + y[at];
      });
  EXPECT(download(device_c, c.size()) == c && download(device_y, length) == y);
  compare(
      "stencil", [&] { stencil<<<dim3(grid / tile, grid / tile), dim3(tile, tile)>>>(device_x, device_y); },
      [&] {
        for (size_t row = 1; row < grid - 1; row++)
          for (size_t at = row * grid + 1; at < (row + 1) * grid - 1; at++) y[at] = five_points(&x[at]);
      });
  EXPECT(download(device_y, length) == y);

  std::vector<unsigned> values(x.begin(), x.end()), sums(length / block), steps(starts);
  unsigned *device_values = upload(values), *device_sums = upload(sums), *device_steps = upload(steps);
  compare(
      "reduction", [&] { reduce<<<length / block, block>>>(device_values, device_sums); },
      [&] {
        for (size_t nth = 0; nth < sums.size(); nth++)
          sums[nth] = std::accumulate(&values[nth * block], &values[nth * block] + block, 0U);
      });
  compare(
      "divergent", [&] { diverge<<<starts / block, block>>>(device_steps); },
      [&] {
        for (unsigned at = 0; at < starts; at++) steps[at] = collatz_steps(at);
      });
  EXPECT(download(device_sums, sums.size()) == sums && download(device_steps, starts) == steps);
}

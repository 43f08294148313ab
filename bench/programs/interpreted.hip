// Times two kernels on the device, and the plain loops that compute the same on one core.
#include "../../fixtures/fixture.h"

#include <algorithm>
#include <chrono>

constexpr size_t side = 512, tile = 16, length = size_t{1} << 24;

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

// Small whole numbers, so that the results are equal however they are rounded.
std::vector<float> numbers(size_t count) {
  std::vector<float> values(count);
  for (size_t at = 0; at < count; at++) values[at] = static_cast<float>(at % 13);
  return values;
}

// Prints the medians of five turns each.
template <typename Device, typename Host> void compare(const char *name, Device launch, Host loop) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> device, host;
  for (int turn = 0; turn < 5; turn++) {
    const auto start = Clock::now();
    launch();
    CHECK(hipDeviceSynchronize());
    const auto middle = Clock::now();
    loop();
    host.push_back(std::chrono::duration<double>(Clock::now() - middle).count());
    device.push_back(std::chrono::duration<double>(middle - start).count());
  }
  std::sort(device.begin(), device.end());
  std::sort(host.begin(), host.end());
  std::printf("%s %f %f\n", name, device[2], host[2]);
}

int main() {
  std::vector<float> x = numbers(length), y = x, c(side * side);
  float *device_x = upload(x), *device_y = upload(y), *device_c = upload(c);
  compare(
      "product",
      [&] { multiply<<<dim3(side / tile, side / tile), dim3(tile, tile)>>>(device_x, device_y, device_c); },
      [&] {
        for (size_t row = 0; row < side; row++) {
          for (size_t column = 0; column < side; column++) {
            float sum = 0;
            for (size_t k = 0; k < side; k++) sum += x[row * side + k] * y[k * side + column];
            c[row * side + column] = sum;
          }
        }
      });
  compare(
      "saxpy", [&] { saxpy<<<length / 256, 256>>>(3, device_x, device_y); },
      [&] {
        for (size_t at = 0; at < length; at++) y[at] = 3 * x[at] + y[at];
      });
  EXPECT(download(device_c, c.size()) == c && download(device_y, length) == y);
}

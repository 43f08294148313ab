// What the benchmarks of the software GPU share.
#pragma once

#include "../../fixtures/fixture.h"

#include <algorithm>
#include <chrono>

// Small whole numbers, so that the results are equal however they are rounded.
inline std::vector<float> numbers(size_t count) {
  std::vector<float> values(count);
  for (size_t at = 0; at < count; at++) values[at] = static_cast<float>(at % 13);
  return values;
}

// The order of the loops lets the compiler vectorise the innermost.
inline void host_product(const float *a, const float *b, float *c, size_t side) {
  std::fill_n(c, side * side, 0);
  for (size_t row = 0; row < side; row++)
    for (size_t k = 0; k < side; k++) {
      const float factor = a[row * side + k];
      for (size_t column = 0; column < side; column++) c[row * side + column] += factor * b[k * side + column];
    }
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

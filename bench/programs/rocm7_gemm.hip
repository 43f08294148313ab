// Times a rocBLAS product on the device, and the plain loop that computes the same on one core.
#include "compare.h"

#include <rocblas/rocblas.h>

int main() {
  constexpr int side = 512;
  std::vector<float> a = numbers(size_t{side} * side), c = a;
  float *device_a = upload(a), *device_c = upload(c);
  const float one = 1, zero = 0;
  rocblas_handle handle = nullptr;
  EXPECT(rocblas_create_handle(&handle) == rocblas_status_success);
  compare(
      "gemm",
      [&] {
        EXPECT(rocblas_sgemm(handle, rocblas_operation_none, rocblas_operation_none, side, side, side, &one,
                             device_a, side, device_a, side, &zero, device_c, side) == rocblas_status_success);
      },
      [&] { host_product(a.data(), a.data(), c.data(), side); });
  EXPECT(download(device_c, c.size()) == c);
}

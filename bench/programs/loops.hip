// One kind of call, many times: loops launches|operations|queries|streams|uploads COUNT ROUNDS.
// COUNT is for each round. For uploads it is in bytes, a multiple of the block.
#include "../../fixtures/fixture.h"

#include <chrono>
#include <random>

constexpr size_t block_bytes = 4 << 20, block_words = block_bytes / sizeof(uint64_t);

__global__ void empty() {}

__global__ void invert(uint64_t *words) { words[global_index()] = ~words[global_index()]; }

void launch(size_t count) {
  for (size_t i = 0; i < count; i++)
    CHECK(hipLaunchKernel(reinterpret_cast<const void *>(empty), dim3(1), dim3(1), nullptr, 0,
                          nullptr));
}

void query(size_t count) {
  int device = 0;
  for (size_t i = 0; i < count; i++) {
#ifdef __NVCC__
    CHECK(cuCtxGetDevice(&device)); // hrr records the driver's calls.
#else
    CHECK(hipGetDevice(&device));
#endif
  }
}

// What a framework does for one operation: a launch, with ten queries around it.
void operate(uint64_t *device, size_t count) {
  for (size_t i = 0; i < count; i++) {
    query(6);
    CHECK(hipGetLastError());
    invert<<<1, 1>>>(device + i % 1024);
    CHECK(hipGetLastError());
    query(2);
  }
}

// Five calls a turn, over slices of one allocation, on streams that hand their work on by events.
void hand_on(uint64_t *device, size_t count) {
  constexpr size_t slice = 256, lanes = 4;
  static hipStream_t streams[lanes];
  static hipEvent_t done;
  if (done == nullptr) {
    CHECK(hipEventCreateWithFlags(&done, hipEventDisableTiming));
    for (hipStream_t &stream : streams) stream = non_blocking_stream();
  }
  for (size_t turn = 0; turn < count / 5; turn++) {
    hipStream_t stream = streams[turn % lanes];
    uint64_t *words = device + turn * 2 * slice % block_words;
    void *args[] = {static_cast<void *>(&words)};
    CHECK(hipMemsetAsync(words, 0, slice * sizeof *words, stream));
    CHECK(hipLaunchKernel(reinterpret_cast<const void *>(invert), dim3(1), dim3(1), args, 0, stream));
    CHECK(hipMemcpyAsync(words + slice, words, sizeof *words, hipMemcpyDeviceToDevice, stream));
    CHECK(hipEventRecord(done, stream));
    CHECK(hipStreamWaitEvent(streams[(turn + 1) % lanes], done, 0));
  }
}

// Changes every 4 KiB before each upload, so that no chunk comes twice.
void upload_unique(uint64_t *device, std::vector<uint64_t> &block, size_t bytes) {
  EXPECT(bytes % block_bytes == 0);
  for (size_t sent = 0; sent < bytes; sent += block_bytes) {
    for (size_t at = 0; at < block_words; at += 512) block[at]++;
    CHECK(hipMemcpy(device, block.data(), block_bytes, hipMemcpyHostToDevice));
  }
}

int main(int argc, char **argv) {
  EXPECT(argc == 4);
  const size_t count = std::strtoull(argv[2], nullptr, 10);
  const size_t rounds = std::strtoull(argv[3], nullptr, 10);
  std::vector<uint64_t> block(block_words);
  std::mt19937_64 random;
  for (uint64_t &word : block) word = random();
  uint64_t *device = upload(block);
  launch(1);
  CHECK(hipDeviceSynchronize());

  for (size_t round = 0; round < rounds; round++) {
    if (std::getenv("BENCH_TURNS") != nullptr) {
      std::puts("ready");
      std::fflush(stdout);
      std::getchar();
    }
    const auto start = std::chrono::steady_clock::now();
    if (has_word(argc, argv, "launches")) {
      launch(count);
    } else if (has_word(argc, argv, "operations")) {
      static auto *scratch = device_array<uint64_t>(block_words);
      operate(scratch, count);
    } else if (has_word(argc, argv, "queries")) {
      query(count);
    } else if (has_word(argc, argv, "streams")) {
      static auto *scratch = device_array<uint64_t>(block_words);
      hand_on(scratch, count);
    } else {
      EXPECT(has_word(argc, argv, "uploads"));
      upload_unique(device, block, count);
    }
    CHECK(hipDeviceSynchronize());
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::printf("round %.9f\n", taken.count());
    std::fflush(stdout);
  }

  constexpr unsigned inverted = 256;
  invert<<<1, inverted>>>(device);
  for (unsigned at = 0; at < inverted; at++) block[at] = ~block[at];
  EXPECT(download(device, block_words) == block);
  return passed();
}

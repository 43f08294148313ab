// Counts what the GPU ran, as CUPTI sees it. The driver loads this through CUDA_INJECTION64_PATH.
// At exit, each process adds a line of JSON to the file that BENCH_COUNTS names.
#include <cupti_activity.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace {

// Each outside graphs, then inside.
std::atomic<size_t> kernels[2], copies[2], fills[2];
std::atomic<size_t> dropped;
pid_t counting = 0; // A forked child must not report its parent's counts.

void check(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return;
  std::fprintf(stderr, "CUPTI failed with error %d\n", result);
  std::_Exit(1);
}

// Later versions of a record keep the fields of earlier ones in place.
template <typename Record> bool in_graph(const CUpti_Activity *record) {
  return reinterpret_cast<const Record *>(record)->graphId != 0;
}

void lend(uint8_t **buffer, size_t *size, size_t *most_records) {
  *size = 4 << 20;
  *buffer = static_cast<uint8_t *>(std::calloc(*size, 1));
  *most_records = 0;
}

void count(CUcontext context, uint32_t stream, uint8_t *buffer, size_t, size_t used) {
  CUpti_Activity *record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
      kernels[in_graph<CUpti_ActivityKernel9>(record)]++;
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
      copies[in_graph<CUpti_ActivityMemcpy5>(record)]++;
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET)
      fills[in_graph<CUpti_ActivityMemset4>(record)]++;
  }
  size_t lost = 0;
  cuptiActivityGetNumDroppedRecords(context, stream, &lost);
  dropped += lost;
  std::free(buffer);
}

void report() {
  if (counting != getpid()) return;
  check(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  const char *path = std::getenv("BENCH_COUNTS");
  std::FILE *file = path == nullptr ? nullptr : std::fopen(path, "a");
  if (file == nullptr) return;
  std::fprintf(file,
               "{\"kernels\": %zu, \"copies\": %zu, \"fills\": %zu, \"graph_kernels\": %zu, "
               "\"graph_copies\": %zu, \"graph_fills\": %zu, \"dropped\": %zu}\n",
               kernels[0].load(), copies[0].load(), fills[0].load(), kernels[1].load(),
               copies[1].load(), fills[1].load(), dropped.load());
  std::fclose(file);
}

} // namespace

extern "C" int InitializeInjection() {
  check(cuptiActivityRegisterCallbacks(lend, count));
  check(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  check(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY));
  check(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET));
  counting = getpid();
  std::atexit(report);
  return 1;
}

// A replay ends with _exit, so it also needs this library in LD_PRELOAD.
extern "C" void _exit(int status) {
  report();
  std::_Exit(status);
}

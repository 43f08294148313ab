// Very many things of one kind: many pinned|streams|nodes COUNT.
#include "../../fixtures/fixture.h"

__global__ void copy(int *to, const int *from) { *to = *from; }

// Each buffer is used once, and stays allocated.
void use_pinned_buffers(const int *source, size_t count) {
  std::vector<int *> buffers(count);
  for (int *&buffer : buffers) buffer = pinned_array<int>(1);
  for (int *buffer : buffers) {
    copy<<<1, 1>>>(buffer, source);
    CHECK(hipDeviceSynchronize());
  }
}

// All streams read one word, and the null stream then writes it.
void use_streams(int *words, size_t count) {
  std::vector<hipStream_t> streams(count);
  for (hipStream_t &stream : streams) stream = ordered_stream();
  for (int round = 0; round < 3; round++) {
    for (size_t nth = 0; nth < count; nth++)
      copy<<<1, 1, 0, streams[nth]>>>(words + nth + 1, words);
    copy<<<1, 1>>>(words, words + 1);
  }
}

// No node waits for another.
void use_nodes(int *words, size_t count) {
  hipGraph_t graph = nullptr;
  hipGraphExec_t ready = nullptr;
  CHECK(hipGraphCreate(&graph, 0));
  for (size_t nth = 0; nth < count; nth++) {
    int *to = words + nth + 1;
    void *args[] = {static_cast<void *>(&to), static_cast<void *>(&words)};
    hipKernelNodeParams params{};
    params.func = reinterpret_cast<void *>(copy);
    params.gridDim = params.blockDim = dim3(1);
    params.kernelParams = args;
    hipGraphNode_t node = nullptr;
    CHECK(hipGraphAddKernelNode(&node, graph, nullptr, 0, &params));
  }
  CHECK(hipGraphInstantiateWithFlags(&ready, graph, 0));
  for (int round = 0; round < 3; round++) CHECK(hipGraphLaunch(ready, nullptr));
}

int main(int argc, char **argv) {
  EXPECT(argc == 3);
  const size_t count = std::strtoull(argv[2], nullptr, 10);
  int *words = upload(ramp<int>(count + 1, 7));
  if (has_word(argc, argv, "pinned")) use_pinned_buffers(words, count);
  if (has_word(argc, argv, "streams")) use_streams(words, count);
  if (has_word(argc, argv, "nodes")) use_nodes(words, count);
  CHECK(hipDeviceSynchronize());
  EXPECT(download(words, 1)[0] == 7);
  return passed();
}

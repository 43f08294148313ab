#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// Host memory for one argument. It is never freed, as the runtime may keep a pointer to it.
struct Block {
  char *bytes;

  explicit Block(size_t size, const char *contents = nullptr)
      : bytes(static_cast<char *>(std::calloc(size + 16, 1))) {
    if (contents) std::memcpy(bytes, contents, size);
  }
  template <typename T> Block put(size_t offset, T value) const {
    std::memcpy(bytes + offset, &value, sizeof value);
    return *this;
  }
  template <typename T> T as() const {
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
  }
};

template <typename T> char *copy_of(T value) { return Block(sizeof value).put(0, value).bytes; }

// Structs that are passed by value.
struct Dim3 {
  uint32_t x, y, z;
};
template <size_t Size> struct Struct {
  char bytes[Size];
};

// Where the bytes of a copy lie in host memory.
struct Box {
  size_t first, width, rows, slices, row_pitch, slice_pitch;

  size_t size() const { return width * rows * slices; }
  size_t offset(size_t index) const {
    const size_t row = index / width;
    return first + row / rows * slice_pitch + row % rows * row_pitch + index % width;
  }
};

static int failures;

inline void scatter(char *to, Box box, const char *bytes) {
  for (size_t at = 0; at < box.size(); at += box.width) std::memcpy(to + box.offset(at), bytes + at, box.width);
}

inline void expect(int call, const char *found, Box box, const char *recorded) {
  size_t differing = 0, first = 0;
  for (size_t at = box.size(); at-- > 0;)
    if (found[box.offset(at)] != recorded[at]) differing++, first = at;
  if (differing == 0) return;
  failures++;
  std::printf("call %d: %zu of %zu bytes differ, from offset %zu: %02x, recorded %02x\n", call, differing,
              box.size(), first, found[box.offset(first)] & 255, recorded[first] & 255);
}

inline void check(int call, int recorded, int status) {
  if (status == 0 && recorded == 0) return;
  failures++;
  std::printf("call %d: returned %d, recorded %d\n", call, status, recorded);
}

inline void do_nothing() {}

/* Tells hrr of the blocks that an allocator cuts from its GPU allocations, so that findings,
 * checkpoints and extracts are of a block and not of the whole. Also tells it the types of buffers,
 * so that it can compare them as numbers. Without hrr these do nothing.
 * They may be called on any thread. With glibc before 2.34, link with -ldl. */
#ifndef HRR_H
#define HRR_H

#include <dlfcn.h>
#include <stddef.h>

typedef void (*hrr_block_function)(const void *address, size_t size);

static inline void hrr_block_ignored(const void *address, size_t size) { (void)address, (void)size; }

static inline hrr_block_function hrr_block_find(hrr_block_function *known, const char *name) {
  hrr_block_function function = __atomic_load_n(known, __ATOMIC_RELAXED);
  if (!function) {
    *(void **)&function = dlsym(NULL, name);
    if (!function) function = hrr_block_ignored, dlerror();
    __atomic_store_n(known, function, __ATOMIC_RELAXED);
  }
  return function;
}

static inline void hrr_block_call(hrr_block_function *known, const char *name, const void *address,
                                  size_t size) {
  hrr_block_find(known, name)(address, size);
}

/* Call it before the block is handed out. */
static inline void hrr_block_allocated(const void *address, size_t size) {
  static hrr_block_function known;
  hrr_block_call(&known, "hrr_note_block_allocated", address, size);
}

/* Call it before the block can be handed out again. */
static inline void hrr_block_freed(const void *address) {
  static hrr_block_function known;
  hrr_block_call(&known, "hrr_note_block_freed", address, 0);
}

/* Says what a buffer or a part of one holds, until it is allocated or declared again. The type is
 * one of "f16", "bf16", "f32", "f64", "f8e4m3", "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz", "bool", and
 * "i8" to "i64" or "u8" to "u64". */
static inline void hrr_buffer_type(const void *address, size_t size, const char *type) {
  typedef void (*hrr_type_function)(const void *address, size_t size, const char *type);
  static hrr_block_function known;
  hrr_block_function function = hrr_block_find(&known, "hrr_note_buffer_type");
  if (function != hrr_block_ignored) ((hrr_type_function)(void (*)(void))function)(address, size, type);
}

#endif

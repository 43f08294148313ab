/* Tells hrr of the blocks that an allocator cuts from its GPU allocations, so that findings,
 * checkpoints and extracts are of a block and not of the whole. Without hrr these do nothing.
 * They may be called on any thread. With glibc before 2.34, link with -ldl. */
#ifndef HRR_H
#define HRR_H

#include <dlfcn.h>
#include <stddef.h>

typedef void (*hrr_block_function)(const void *address, size_t size);

static inline void hrr_block_ignored(const void *address, size_t size) { (void)address, (void)size; }

static inline void hrr_block_call(hrr_block_function *known, const char *name, const void *address,
                                  size_t size) {
  hrr_block_function function = __atomic_load_n(known, __ATOMIC_RELAXED);
  if (!function) {
    *(void **)&function = dlsym(NULL, name);
    if (!function) function = hrr_block_ignored, dlerror();
    __atomic_store_n(known, function, __ATOMIC_RELAXED);
  }
  function(address, size);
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

#endif

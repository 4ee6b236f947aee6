/* The one place that tells operating systems apart. */
#define _DEFAULT_SOURCE
#include "platform.h"

#include "cpu.h"

#if defined(_WIN32)
#include "platform/windows.h"
#elif defined(__APPLE__)
#include "platform/apple.h"
#elif defined(__linux__) /* Android too */
#include "platform/linux.h"
#elif defined(__unix__) || defined(__wasi__) || !defined(BT_NO_THREADS)
#include "platform/posix.h"
#else
#include "platform/bare.h"
#endif

#ifndef BT_OWN_MEMORY
#include <stdlib.h>

uint64_t bt_system_bytes(uint64_t needed, bt_use use) {
    (void)use;
    return needed;
}

void *bt_system_allocate(size_t bytes, bt_use use) {
    (void)use;
    return calloc(1, bytes);
}

void bt_system_free(void *block, size_t bytes) {
    (void)bytes;
    free(block);
}
#endif

#if defined(BT_AVX2)
#include "platform/x86.h"
#elif !defined(BT_OWN_FEATURES)
unsigned bt_cpu_features(void) { return 0; }
#endif

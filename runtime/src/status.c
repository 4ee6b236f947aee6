/* Error messages, and structs that may grow. */
#include "model.h"

#include <stdarg.h>
#include <stdio.h>

#ifdef BT_NO_THREADS
static char message[512];
#else
static _Thread_local char message[512];
#endif

const char *bt_last_error(void) { return message; }

bt_status bt_fail(bt_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}

bt_status bt_damaged(const char *where, const char *what) {
    return bt_fail(BT_ERROR_ARTIFACT, "the artifact is damaged (%.200s: %s). Copy or compile it again.",
                   where, what);
}

bt_status bt_too_new(const char *where, const char *what) {
    return bt_fail(BT_ERROR_VERSION,
                   "the artifact needs a newer runtime (%.200s: unknown %s). Upgrade bittrue.", where, what);
}

bt_status bt_out_of_memory(void) {
    return bt_fail(BT_ERROR_MEMORY, "out of memory. Free some, or use a smaller model.");
}

bt_status bt_memory_half_set(void) {
    return bt_fail(BT_ERROR_ARGUMENT,
                   "only one of `memory` and `memory_bytes` is set. Set both, or neither.");
}

static bt_status stated_size(const void *theirs, size_t *size) {
    if (theirs) memcpy(size, theirs, sizeof *size);
    if (theirs && *size >= sizeof *size) return BT_OK;
    return bt_fail(BT_ERROR_ARGUMENT,
                   "a struct is NULL or its `size` is not set. Set it to sizeof the struct.");
}

bt_status bt_read_options(void *ours, size_t size, const void *theirs) {
    size_t stated = 0;
    memset(ours, 0, size);
    if (!theirs) return BT_OK;
    BT_TRY(stated_size(theirs, &stated));
    for (size_t i = size; i < stated; i++)
        if (((const char *)theirs)[i])
            return bt_fail(BT_ERROR_UNSUPPORTED, "an option is newer than this library. Upgrade bittrue.");
    memcpy(ours, theirs, bt_min(size, stated));
    return BT_OK;
}

bt_status bt_write_info(void *theirs, const void *ours, size_t size) {
    size_t stated = 0;
    BT_TRY(stated_size(theirs, &stated));
    memcpy((char *)theirs + sizeof size, (const char *)ours + sizeof size,
           bt_min(size, stated) - sizeof size);
    return BT_OK;
}

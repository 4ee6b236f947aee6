/* The check that keeps NaN and infinity out of a stream's state, in the library and in firmware. */
#include "model.h"

/* Adding one to an exponent of all ones carries into the sign. In integers, this loop vectorizes. */
static bool is_finite(const bt_tensor *t, const char *values) {
    uint32_t carries = 0;
    if (t->dtype == BT_FLOAT32) {
        UNROLLED_BY_8 for (size_t i = 0; i < t->count; i++) {
            uint32_t bits;
            memcpy(&bits, values + i * sizeof bits, sizeof bits);
            carries |= (bits & 0x7f800000) + 0x00800000;
        }
        return !(carries >> 31);
    }
    uint32_t one = t->dtype == BT_FLOAT16 ? 0x0400 : t->dtype == BT_BFLOAT16 ? 0x0080 : 0;
    for (size_t i = 0; one && i < t->count; i++) {
        uint16_t bits;
        memcpy(&bits, values + i * sizeof bits, sizeof bits);
        carries |= (bits & (0x8000 - one)) + one;
    }
    return !(carries >> 15);
}

/* What lanes/kernels.h needs of NEON. These loops have registers to spare, so they are left to the compiler.
 */
#include "../portable/scalar.h"
#include "floats.h"

enum { LANES = 4, MAP_VECTORS = 16 };

typedef float floats __attribute__((vector_size(16)));
typedef int32_t integers __attribute__((vector_size(16)));
typedef uint32_t doublewords __attribute__((vector_size(16)));

BT_INLINE floats at_most(floats x, floats high) { return vbslq_f32(vcltq_f32(high, x), high, x); }
BT_INLINE floats at_least(floats x, floats low) { return vbslq_f32(vcltq_f32(x, low), low, x); }
BT_INLINE floats ceiled(floats x, floats high) { return vminq_f32(x, high); }
BT_INLINE floats floored(floats x, floats low) { return vmaxq_f32(x, low); }
BT_INLINE floats fused(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }

/* One table lookup, where widening takes two steps. */
BT_INLINE integers widen_bytes(const void *p) {
    uint32_t four;
    memcpy(&four, p, sizeof four);
    const uint32x4_t places = {0xFFFFFF00, 0xFFFFFF01, 0xFFFFFF02, 0xFFFFFF03};
    return (integers)vqtbl1q_u8((uint8x16_t)vsetq_lane_u32(four, vdupq_n_u32(0), 0), (uint8x16_t)places);
}

BT_INLINE integers widen_words(const void *p) { return vmovl_s16((int16x4_t)vld1_u8(p)); }

BT_INLINE void put_bytes(size_t rows, const floats x[4], int32_t zero_point, char *out, size_t pitch) {
    vec y[4];
    EACH (v, 4) y[v] = (vec)x[v];
    round_values(4, y);
    add_words(4, y, (vec)vdupq_n_s16((int16_t)zero_point));
    narrow(1, 4, y);
    EACH (r, rows) memcpy(out + r * pitch, (const char *)y + r * 16 / rows, 16 / rows);
}

BT_INLINE void put_words(const floats x[2], int32_t zero_point, char *out, size_t pitch) {
    EACH (v, 2) vst1_u8((uint8_t *)out + v * pitch, (uint8x8_t)vmovn_s32(vcvtnq_s32_f32(x[v]) + zero_point));
}

BT_INLINE bool quantize_bytes(bool divides, const floats *x, float scale, int32_t zero_point, char *out) {
    EACH (i, MAP_VECTORS / 4) {
        vec y[4];
        floats steps[4];
        EACH (v, 4) y[v] = (vec)x[4 * i + v];
        if (divides) divide(4, y, scale);
        EACH (v, 4) steps[v] = (floats)y[v];
        put_bytes(1, steps, zero_point, out + 16 * i, 0);
    }
    return true;
}

static void apply(bt_function function, const float *a, const float *b, const float *c, float *out,
                  size_t n) {
    bt_portable.apply(function, a, b, c, out, n);
}

typedef uint8x16_t bytes16;

BT_INLINE bytes16 zip(size_t element, bool high, bytes16 a, bytes16 b) {
    uint16x8_t a2 = (uint16x8_t)a, b2 = (uint16x8_t)b;
    uint32x4_t a4 = (uint32x4_t)a, b4 = (uint32x4_t)b;
    if (element == 1) return high ? vzip2q_u8(a, b) : vzip1q_u8(a, b);
    if (element == 2) return (bytes16)(high ? vzip2q_u16(a2, b2) : vzip1q_u16(a2, b2));
    return (bytes16)(high ? vzip2q_u32(a4, b4) : vzip1q_u32(a4, b4));
}

BT_INLINE bytes16 pick(bytes16 x, bytes16 places) { return vqtbl1q_u8(x, places); }

#include "../lanes/kernels.h"
#include "../lanes/move.h"

/* The kernels that resize along a row, which the compiler cannot vectorize. */
#include "../portable/pixels.h"
#include "vector.h"

/* Two neighbouring pixels, one in each half. */
BT_INLINE int16x8_t two_pixels(const uint8_t *at, bool swap) {
    uint8x8_t order = vcreate_u8(swap ? 0xFF030405FF000102 : 0xFF050403FF020100);
    return vreinterpretq_s16_u16(vmovl_u8(vtbl1_u8(vld1_u8(at), order)));
}

static void blend_across(const bt_across_args *given, int16_t *out) {
    const bt_across_args a = *given;
    size_t i = 0;
    for (; i + 1 < a.count; i++) {
        int16x8_t x = two_pixels(a.row + a.offsets[i], a.swap);
        int16x4_t weights = vreinterpret_s16_s32(vld1_dup_s32(a.weights + i));
        int32x4_t sums = vmlal_high_lane_s16(vmull_lane_s16(vget_low_s16(x), weights, 0), x, weights, 1);
        vst1_s16(out + 3 * i, vshrn_n_s32(sums, 4));
    }
    blend_from(i, a, out);
}

static void filter_across(const bt_across_args *given, uint8_t *out) {
    const bt_across_args a = *given;
    size_t i = 0;
    for (; i + 1 < a.count; i++) {
        int32x4_t even = vdupq_n_s32(0), odd = even;
        for (size_t k = 0; k < a.taps; k += 2) {
            int16x8_t x = two_pixels(a.row + a.offsets[i] + 3 * k, a.swap);
            int32x2_t weights = vld1_s32(a.weights + i * a.taps + k);
            even = vmlaq_lane_s32(even, vmovl_s16(vget_low_s16(x)), weights, 0);
            odd = vmlaq_lane_s32(odd, vmovl_high_s16(x), weights, 1);
        }
        int16x4_t narrow = vmovn_s32(vrshrq_n_s32(vaddq_s32(even, odd), BT_FILTER_BITS));
        uint32_t bytes = vget_lane_u32(vreinterpret_u32_u8(vqmovun_s16(vcombine_s16(narrow, narrow))), 0);
        memcpy(out + 3 * i, &bytes, sizeof bytes);
    }
    filter_from(i, a, out);
}

/* Multiplying cells on NEON, where each is four registers. Only the step over bytes is left to the set. */
#include "exact.h"

#include <arm_neon.h>

typedef int32x4x4_t cell;
#include "cells.h"

BT_INLINE void byte_step(size_t rows, cell *sums, const uint8_t *a, size_t pitch, const int8_t *weights);

BT_INLINE cell load_cell(const void *p) {
    const int32_t *x = p;
    return (cell){{vld1q_s32(x), vld1q_s32(x + 4), vld1q_s32(x + 8), vld1q_s32(x + 12)}};
}

BT_INLINE void store_cell(void *p, cell x) {
    UNROLLED for (size_t q = 0; q < 4; q++) vst1q_s32((int32_t *)p + 4 * q, x.val[q]);
}

/* Adds x * w to the eight channels of one half of a cell. */
BT_INLINE cell add_products(cell sums, size_t half, int16x8_t x, int16x8_t w) {
    sums.val[2 * half] = vmlal_s16(sums.val[2 * half], vget_low_s16(x), vget_low_s16(w));
    sums.val[2 * half + 1] = vmlal_high_s16(sums.val[2 * half + 1], x, w);
    return sums;
}

/* The same for one lane of x. It is a macro because a lane must be a literal. */
#define ADD_LANE(sums, half, x, lane, w)                                                                     \
    ((sums).val[2 * (half)] = vmlal_laneq_s16((sums).val[2 * (half)], vget_low_s16(w), x, lane),             \
     (sums).val[2 * (half) + 1] = vmlal_high_laneq_s16((sums).val[2 * (half) + 1], w, x, lane))

BT_INLINE int32x4_t add_floats(int32x4_t sums, float32x4_t x, float32x4_t w) {
    return vreinterpretq_s32_f32(vfmaq_f32(vreinterpretq_f32_s32(sums), x, w));
}

BT_INLINE void pair_step(size_t rows, cell *sums, const char *a, size_t pitch, const int16_t *weights) {
    UNROLLED for (size_t half = 0; half < 2; half++) {
        int16x8x2_t w = vld2q_s16(weights + half * BT_STRIP);
        UNROLLED for (size_t r = 0; r < rows; r++) {
            int16x8_t x = vreinterpretq_s16_s32(vdupq_n_s32(word_at(a + r * pitch)));
            ADD_LANE(sums[r], half, x, 0, w.val[0]);
            ADD_LANE(sums[r], half, x, 1, w.val[1]);
        }
    }
}

BT_INLINE void float_step(size_t rows, cell *sums, const char *a, size_t pitch, const float *weights) {
    UNROLLED for (size_t r = 0; r < rows; r++) {
        float32x4_t x = vdupq_n_f32(*(const float *)(a + r * pitch));
        UNROLLED for (size_t q = 0; q < 4; q++) {
            sums[r].val[q] = add_floats(sums[r].val[q], x, vld1q_f32(weights + 4 * q));
        }
    }
}

BT_INLINE void gemm_step(bt_dtype input, size_t rows, cell *sums, const char *a, size_t pitch,
                         const char *weights) {
    if (input == BT_UINT8) byte_step(rows, sums, (const void *)a, pitch, (const void *)weights);
    if (input == BT_INT16) pair_step(rows, sums, a, pitch, (const void *)weights);
    if (input == BT_FLOAT32) float_step(rows, sums, a, pitch, (const void *)weights);
}

BT_INLINE cell add_tap(bt_dtype input, cell sums, const void *x, const void *weights) {
    if (input == BT_FLOAT32) {
        const float *a = x, *b = weights;
        UNROLLED for (size_t q = 0; q < 4; q++) {
            sums.val[q] = add_floats(sums.val[q], vld1q_f32(a + 4 * q), vld1q_f32(b + 4 * q));
        }
        return sums;
    }
    UNROLLED for (size_t half = 0; half < 2; half++) {
        int16x8x2_t a = vld2q_s16((const int16_t *)x + half * BT_STRIP);
        int16x8x2_t b = vld2q_s16((const int16_t *)weights + half * BT_STRIP);
        sums = add_products(add_products(sums, half, a.val[0], b.val[0]), half, a.val[1], b.val[1]);
    }
    return sums;
}

static void gemm_u8(const bt_gemm_args *g) { gemm(BT_UINT8, 4, *g); }
static void gemm_i16(const bt_gemm_args *g) { gemm(BT_INT16, 4, *g); }
static void gemm_f32(const bt_gemm_args *g) { gemm(BT_FLOAT32, 4, *g); }

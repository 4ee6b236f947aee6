/* The kernels for AArch64 with the dot product extension. */
#include "../neon/products.h"

/* sdot takes two signed operands, so flipping an input's top bit subtracts 128 from it. */
BT_INLINE void byte_step(size_t rows, cell *sums, const uint8_t *a, size_t pitch, const int8_t *weights) {
    UNROLLED for (size_t r = 0; r < rows; r++) {
        int8x8_t x = vreinterpret_s8_u8(veor_u8(vld1_u8(a + r * pitch), vdup_n_u8(128)));
        UNROLLED for (size_t q = 0; q < 4; q++) {
            int32x4_t sum = vdotq_lane_s32(sums[r].val[q], vld1q_s8(weights + 16 * q), x, 0);
            sums[r].val[q] = vdotq_lane_s32(sum, vld1q_s8(weights + BT_CELL + 16 * q), x, 1);
        }
    }
}

extern const bt_kernels bt_neon;

const bt_kernels bt_neondot = {
    .name = "neondot",
    .base = &bt_neon,
    .gemms = {{"dot", gemm_u8, BT_UINT8, BT_BOUND_NONE, 128},
              {"i16", gemm_i16, BT_INT16, BT_BOUND_NONE, 0},
              {"f32", gemm_f32, BT_FLOAT32, BT_BOUND_NONE, 0}},
    .direct = true, /* an instruction makes 16 products of bytes, but only 4 of int16 */
};

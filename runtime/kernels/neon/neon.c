/* The kernels for every AArch64 CPU. The compiler already builds the portable row kernels with NEON. */
#include "bytes.h"
#include "products.h"

/* ld4 gives each of a cell's four terms a register, and both sides widen to int16. */
BT_INLINE void byte_step(size_t rows, cell *sums, const uint8_t *a, size_t pitch, const int8_t *weights) {
    int16x8_t x[MAX_TILE];
    UNROLLED for (size_t r = 0; r < rows; r++) x[r] = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(a + r * pitch)));
#define ADD_TERM(k)                                                                                          \
    UNROLLED for (size_t r = 0; r < rows; r++) {                                                             \
        ADD_LANE(sums[r], 0, x[r], k, vmovl_s8(vget_low_s8(w.val[k % 4])));                                  \
        ADD_LANE(sums[r], 1, x[r], k, vmovl_high_s8(w.val[k % 4]));                                          \
    }
    int8x16x4_t w = vld4q_s8(weights);
    ADD_TERM(0);
    ADD_TERM(1);
    ADD_TERM(2);
    ADD_TERM(3);
    w = vld4q_s8(weights + BT_CELL);
    ADD_TERM(4);
    ADD_TERM(5);
    ADD_TERM(6);
    ADD_TERM(7);
}

static void depthwise_i16(const bt_depthwise_args *d) { depthwise(BT_INT16, 2, *d); }
static void depthwise_f32(const bt_depthwise_args *d) { depthwise(BT_FLOAT32, 2, *d); }

extern const bt_kernels bt_portable;

const bt_kernels bt_neon = {
    .name = "neon",
    .base = &bt_portable,
    .gemms = {{"u8", gemm_u8, BT_UINT8, BT_BOUND_NONE, 0},
              {"i16", gemm_i16, BT_INT16, BT_BOUND_NONE, 0},
              {"f32", gemm_f32, BT_FLOAT32, BT_BOUND_NONE, 0}},
    .pair_u8 = pair_u8,
    .depthwise_i16 = depthwise_i16,
    .depthwise_f32 = depthwise_f32,
    .requantize = requantize,
    .lookup = lookup,
};

/* The kernels for AArch64 with int8 matrix multiplication. usmmla multiplies two rows of eight unsigned bytes
 * by two channels, so inputs are read as they are. */
#include "../neon/gemm.h"

BT_INLINE void add_step(size_t rows, size_t vectors, int32x4_t *sums, const char *const *a, size_t at,
                        const char *weights) {
    uint8x16_t x[MAX_ROWS / 2];
    EACH (i, rows / 2) {
        x[i] = vcombine_u8(get_half(a[2 * i] + at), get_half(a[2 * i + 1] + at));
        PIN(x[i]);
    }
    EACH (v, vectors) {
        int8x16_t w[2];
        EACH (half, 2) w[half] = vld1q_s8((const int8_t *)weights + 32 * v + 16 * half);
        EACH (r, rows) {
            int32x4_t *sum = sums + r * vectors + v;
            *sum = vusmmlaq_s32(*sum, x[r / 2], w[r % 2]);
            PIN(*sum);
        }
    }
}

BT_INLINE const char *add_run(method how, size_t rows, size_t vectors, int32x4_t *sums, const char *const *a,
                              size_t at, size_t end, const char *weights) {
    (void)how;
    do {
        add_step(rows, vectors, sums, a, at, weights);
        weights += 32 * vectors;
    } while ((at += 8) != end);
    return weights;
}

static void gemm_matrices(const bt_gemm_args *g) { gemm(MATRICES, MAX_ROWS, g); }

extern const bt_kernels bt_neondot;

const bt_kernels bt_neoni8mm = {
    .name = "neoni8mm",
    .base = &bt_neondot,
    .gemms = {&(const bt_gemm){.name = "mmla",
                               .run = gemm_matrices,
                               .input = BT_UINT8,
                               .weights = BT_INT8,
                               .group = 8,
                               .step = 8,
                               TILE_OF(MAX_ROWS)}},
};

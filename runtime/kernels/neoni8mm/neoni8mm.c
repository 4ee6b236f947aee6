/* The kernels for AArch64 with int8 matrix multiplication. usmmla multiplies two rows of eight unsigned bytes
 * by two channels, so inputs are read as they are. */
#include "../neon/gemm.h"

BT_INLINE void add_step(size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                        const char *weights) {
    half each[MAX_ROWS];
    vec x[MAX_ROWS / 2];
    EACH (r, rows) each[r] = get_half(a[r] + at);
    EACH (i, rows / 2) SET("zip1 %0.2d, %1.2d, %2.2d", x[i], each[2 * i], each[2 * i + 1]);
    EACH (v, vectors) {
        vec w[2];
        EACH (i, 2) w[i] = (vec)vld1q_s8((const int8_t *)weights + 32 * v + 16 * i); /* one ldp */
        EACH (r, rows) UPDATE2("usmmla %0.4s, %1.16b, %2.16b", sums[r * vectors + v], x[r / 2], w[r % 2]);
    }
}

BT_INLINE const char *add_run(method how, size_t rows, size_t vectors, vec *sums, const char *const *a,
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
extern const bt_gemm bt_split_dots;

const bt_kernels bt_neoni8mm = {
    .name = "neoni8mm",
    .base = &bt_neondot,
    .both_pivots = true,
    .mixed = &bt_split_dots,
    .gemms = {&(const bt_gemm){.name = "mmla",
                               .run = gemm_matrices,
                               .input = BT_UINT8,
                               .weights = BT_INT8,
                               .group = 8,
                               .step = 8,
                               TILE_OF(MAX_ROWS)}},
};

/* The kernels for AVX-VNNI. A cell is two registers, and vpdpbusd needs no bound on the weights. */
#include "x86.h"

typedef struct {
    __m256i low, high;
} cell;
#include "cells.h"

BT_INLINE cell load_cell(const void *p) {
    return (cell){_mm256_loadu_si256(p), _mm256_loadu_si256((const __m256i *)p + 1)};
}

BT_INLINE void store_cell(void *p, cell x) {
    _mm256_storeu_si256(p, x.low);
    _mm256_storeu_si256((__m256i *)p + 1, x.high);
}

BT_INLINE __m256i multiply_add(bt_dtype input, __m256i sums, __m256i x, __m256i weights) {
    if (input == BT_UINT8)
        sums = _mm256_dpbusd_epi32(sums, x, weights);
    else if (input == BT_INT16)
        sums = _mm256_dpwssd_epi32(sums, x, weights);
    else
        sums = _mm256_castps_si256(
            _mm256_fmadd_ps(_mm256_castsi256_ps(x), _mm256_castsi256_ps(weights), _mm256_castsi256_ps(sums)));
    SETTLE(sums);
    return sums;
}

BT_INLINE cell add_cells(bt_dtype input, cell sums, cell x, cell weights) {
    return (cell){multiply_add(input, sums.low, x.low, weights.low),
                  multiply_add(input, sums.high, x.high, weights.high)};
}

BT_INLINE void gemm_step(bt_dtype input, size_t rows, cell *sums, const char *a, size_t pitch,
                         const char *weights) {
    size_t words = input == BT_UINT8 ? 2 : 1;
    UNROLLED for (size_t word = 0; word < words; word++) {
        cell w = load_cell(weights + word * BT_CELL);
        UNROLLED for (size_t r = 0; r < rows; r++) {
            __m256i x = _mm256_set1_epi32(word_at(a + r * pitch + 4 * word));
            sums[r] = add_cells(input, sums[r], (cell){x, x}, w);
        }
    }
}

BT_INLINE cell add_tap(bt_dtype input, cell sums, const void *x, const void *weights) {
    return add_cells(input, sums, load_cell(x), load_cell(weights));
}

static void gemm_u8(const bt_gemm_args *g) { gemm(BT_UINT8, 6, *g); }
static void gemm_i16(const bt_gemm_args *g) { gemm(BT_INT16, 6, *g); }
static void gemm_f32(const bt_gemm_args *g) { gemm(BT_FLOAT32, 6, *g); }
static void depthwise_i16(const bt_depthwise_args *d) { depthwise(BT_INT16, 4, *d); }

extern const bt_kernels bt_avx2;

const bt_kernels bt_avxvnni = {
    .name = "avxvnni",
    .base = &bt_avx2,
    .gemms = {{"u8", gemm_u8, BT_UINT8, BT_BOUND_NONE, 0},
              {"i16", gemm_i16, BT_INT16, BT_BOUND_NONE, 0},
              {"f32", gemm_f32, BT_FLOAT32, BT_BOUND_NONE, 0}},
    .depthwise_i16 = depthwise_i16,
};

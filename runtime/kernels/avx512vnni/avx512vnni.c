/* The kernels for AVX-512 with VNNI. A cell is one register, and vpdpbusd needs no bound on the weights. */
#include "x86.h"

typedef __m512i cell;
#include "cells.h"

BT_INLINE cell load_cell(const void *p) { return _mm512_loadu_si512(p); }
BT_INLINE void store_cell(void *p, cell x) { _mm512_storeu_si512(p, x); }

BT_INLINE cell multiply_add(bt_dtype input, cell sums, cell x, cell weights) {
    if (input == BT_UINT8) return _mm512_dpbusd_epi32(sums, x, weights);
    if (input == BT_INT16) return _mm512_dpwssd_epi32(sums, x, weights);
    return _mm512_castps_si512(
        _mm512_fmadd_ps(_mm512_castsi512_ps(x), _mm512_castsi512_ps(weights), _mm512_castsi512_ps(sums)));
}

BT_INLINE void gemm_step(bt_dtype input, size_t rows, cell *sums, const char *a, size_t pitch,
                         const char *weights) {
    size_t words = input == BT_UINT8 ? 2 : 1;
    UNROLLED for (size_t word = 0; word < words; word++) {
        cell w = load_cell(weights + word * BT_CELL);
        UNROLLED for (size_t r = 0; r < rows; r++) {
            sums[r] = multiply_add(input, sums[r], _mm512_set1_epi32(word_at(a + r * pitch + 4 * word)), w);
            SETTLE(sums[r]);
        }
    }
}

BT_INLINE cell add_tap(bt_dtype input, cell sums, const void *x, const void *weights) {
    return multiply_add(input, sums, load_cell(x), load_cell(weights));
}

static void gemm_u8(const bt_gemm_args *g) { gemm(BT_UINT8, 12, *g); }
static void gemm_i16(const bt_gemm_args *g) { gemm(BT_INT16, 12, *g); }
static void gemm_f32(const bt_gemm_args *g) { gemm(BT_FLOAT32, 12, *g); }
static void depthwise_i16(const bt_depthwise_args *d) { depthwise(BT_INT16, 4, *d); }
static void depthwise_f32(const bt_depthwise_args *d) { depthwise(BT_FLOAT32, 4, *d); }

extern const bt_kernels bt_avx2;

const bt_kernels bt_avx512vnni = {
    .name = "avx512vnni",
    .base = &bt_avx2,
    .gemms = {{"u8", gemm_u8, BT_UINT8, BT_BOUND_NONE, 0},
              {"i16", gemm_i16, BT_INT16, BT_BOUND_NONE, 0},
              {"f32", gemm_f32, BT_FLOAT32, BT_BOUND_NONE, 0}},
    .depthwise_i16 = depthwise_i16,
    .depthwise_f32 = depthwise_f32,
};

/* The kernels for AVX-VNNI: 16 registers of 8 sums. */
#include "x86/vector256.h"

BT_INLINE vec dot_bytes(vec sum, vec x, vec weights) {
    DOT("%{vex%} vpdpbusd", _mm256_dpbusd_epi32, sum, x, weights);
    return sum;
}

BT_INLINE vec dot_words(vec sum, vec x, vec weights) {
    DOT("%{vex%} vpdpwssd", _mm256_dpwssd_epi32, sum, x, weights);
    return sum;
}

#include "x86/vnni.h"

BT_INLINE void gemm(method how, const bt_gemm_args *g) {
    if (g->width == LANES)
        gemm_panel(how, 8, 1, *g);
    else
        gemm_panel(how, 6, 2, *g);
}

static void gemm_u8(const bt_gemm_args *g) { gemm(BYTES, g); }
static void gemm_i16(const bt_gemm_args *g) { gemm(WORDS, g); }
static void sparse_u8(const bt_sparse_args *s) { sparse(BYTES, 2, *s); }

#define TILE .channels = 2 * LANES, .lanes = LANES, .pass_bytes = 1024

extern const bt_kernels bt_avx2;

const bt_kernels bt_avxvnni = {
    .name = "avxvnni",
    .base = &bt_avx2,
    .speeds =
        &(const bt_speeds){.bytes = {58}, .int16 = 29, .transform = 3, .fetch = 12, .sparse_percent = 36},
    .gemms = {&(const bt_gemm){
                  .name = "u8", .run = gemm_u8, .sparse = sparse_u8, BYTE_PRODUCT(4), .rows = 6, TILE},
              &(const bt_gemm){WORD_PRODUCT, .rows = 6, TILE}},
    .depthwises = {DEPTHWISE("u8", stack_u8, depthwise_u8, NULL, BT_UINT8, BT_INT8)},
};

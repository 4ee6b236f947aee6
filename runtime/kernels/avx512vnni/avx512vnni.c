/* The kernels for AVX-512 with VNNI: 32 registers of 16 sums. */
#include "x86/vector512.h"

BT_INLINE vec dot_bytes(vec sum, vec x, vec weights) {
    DOT("vpdpbusd", _mm512_dpbusd_epi32, sum, x, weights);
    return sum;
}

BT_INLINE vec dot_words(vec sum, vec x, vec weights) {
    DOT("vpdpwssd", _mm512_dpwssd_epi32, sum, x, weights);
    return sum;
}

#include "x86/vnni.h"

#include "portable/recurrent.h"
#include "x86/bytes.h"
#include "x86/winograd.h"

/* The widest tile takes 24 registers for sums, four for weights and one for an input. */
BT_INLINE void gemm(method how, const bt_gemm_args *g) {
    switch (g->width / LANES) {
    case 1: gemm_panel(how, 8, 1, *g); break;
    case 2: gemm_panel(how, 8, 2, *g); break;
    case 3: gemm_panel(how, 8, 3, *g); break;
    default: gemm_panel(how, 6, 4, *g);
    }
}

static void gemm_u8(const bt_gemm_args *g) { gemm(BYTES, g); }
static void gemm_i16(const bt_gemm_args *g) { gemm(WORDS, g); }
static void gemm_f32(const bt_gemm_args *g) { gemm(FLOAT, g); }
static void stack_widened(const bt_stack_args *s) { stack_as(BT_UINT8, *s); }
FLOAT_DEPTHWISE(depthwise_f32)
WORD_DEPTHWISE(depthwise_i16, depthwise_pair)
static void sparse_u8(const bt_sparse_args *s) { sparse(BYTES, 4, *s); }
static void sparse_f32(const bt_sparse_args *s) { sparse(FLOAT, 4, *s); }

#define TILE .channels = 4 * LANES, .lanes = LANES, .pass_bytes = 2048

extern const bt_kernels bt_avx2;

const bt_kernels bt_avx512vnni = {
    .name = "avx512vnni",
    .base = &bt_avx2,
    .speeds =
        &(const bt_speeds){.bytes = {60}, .int16 = 30, .transform = 3.3f, .fetch = 12, .sparse_percent = 36},
    /* It has two units that multiply, and no more for anything else. Its shared cache is slow. */
    .xeon_speeds =
        &(const bt_speeds){.bytes = {112}, .int16 = 50, .transform = 3.7f, .fetch = 8, .sparse_percent = 60},
    .gemms = {&(const bt_gemm){
                  .name = "u8", .run = gemm_u8, .sparse = sparse_u8, BYTE_PRODUCT(4), .rows = 6, TILE},
              &(const bt_gemm){WORD_PRODUCT, .rows = 6, TILE},
              &(const bt_gemm){FLOAT_PRODUCT, .rows = 6, TILE}},
    .depthwises = {DEPTHWISE("u8", stack_u8, depthwise_u8, NULL, BT_UINT8, BT_INT8),
                   DEPTHWISE("i16", stack_widened, depthwise_i16, depthwise_pair, BT_UINT8, BT_INT16),
                   DEPTHWISE("i16", stack_i16, depthwise_i16, depthwise_pair, BT_INT16, BT_INT16),
                   DEPTHWISE("f32", stack_f32, depthwise_f32, NULL, BT_FLOAT32, BT_FLOAT32),
                   DEPTHWISE("f32", stack_bf16, depthwise_f32, NULL, BT_BFLOAT16, BT_FLOAT32)},
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    BYTE_KERNELS,
    BT_RECURRENT_KERNELS,
};

/* The kernels for AVX2 with FMA: 16 registers of 8 sums. */
#include "x86/vector256.h"

#include "multiply.h"
#include "pixels.h"

#include "portable/recurrent.h"
#include "tiles.h"
#include "x86/bytes.h"
#include "x86/winograd.h"

static void gemm_f32(const bt_gemm_args *g) {
    if (g->width == LANES)
        gemm_panel(FLOAT, 8, 1, *g);
    else
        gemm_panel(FLOAT, 6, 2, *g);
}

static void sparse_u8(const bt_sparse_args *s) { sparse(PAIR, 2, *s); }
static void sparse_f32(const bt_sparse_args *s) { sparse(FLOAT, 2, *s); }
static void stack_u8(const bt_stack_args *s) { stack_bytes(2, 16, s); }
WORD_DEPTHWISE(depthwise_i16, depthwise_pair)
FLOAT_DEPTHWISE(depthwise_f32)

#define TILE .channels = 2 * LANES, .lanes = LANES, .pass_bytes = 1024
#define BOUNDED(label, kernel, limit, terms)                                                                 \
    &(const bt_gemm) {                                                                                       \
        .name = label, .run = kernel, .sparse = sparse_u8, .input = BT_UINT8, .weights = BT_INT8,            \
        .group = 4, .step = terms, .bound = limit, .rows = 6, .spans = true, TILE                            \
    }

static const bt_gemm packed = {.name = "i16",
                               .run = gemm_packed,
                               .arrange = arrange_packed,
                               .input = BT_INT16,
                               .weights = BT_INT8,
                               .symmetric = true,
                               .fewest_weights = 1 << 16,
                               .group = 2,
                               .step = 4,
                               .rows = 6,
                               .spans = true,
                               TILE};

extern const bt_kernels bt_portable;

const bt_kernels bt_avx2 = {
    .name = "avx2",
    .base = &bt_portable,
    .speeds = &bt_avx2_speeds,
    .pivot = BT_RELU_PIVOT,
    .gemms = {BOUNDED("octet", gemm_octet, BT_BOUND_OCTET, 8), BOUNDED("quad", gemm_quad, BT_BOUND_QUAD, 8),
              BOUNDED("pair", gemm_pair, BT_BOUND_PAIR, 4),
              &(const bt_gemm){WORD_PRODUCT, .rows = 6, .spans = true, TILE},
              &(const bt_gemm){FLOAT_PRODUCT, .rows = 6, .channels = 2 * LANES, .lanes = LANES,
                               .pass_bytes = 4096}},
    .mixed = &packed,
    .depthwises = {DEPTHWISE("i16", stack_u8, depthwise_i16, depthwise_pair, BT_UINT8, BT_INT16),
                   DEPTHWISE("i16", stack_i16, depthwise_i16, depthwise_pair, BT_INT16, BT_INT16),
                   DEPTHWISE("f32", stack_f32, depthwise_f32, NULL, BT_FLOAT32, BT_FLOAT32),
                   DEPTHWISE("f32", stack_bf16, depthwise_f32, NULL, BT_BFLOAT16, BT_FLOAT32)},
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    BYTE_KERNELS,
    BT_SET_PIXEL_KERNELS,
    BT_RECURRENT_KERNELS,
};

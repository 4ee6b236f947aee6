/* The kernels for AVX2 with FMA: 16 registers of 8 sums. */
#include "x86/vector256.h"

#include "multiply.h"

#include "x86/bytes.h"
#include "x86/winograd.h"

BT_INLINE void gemm(method how, size_t rows, const bt_gemm_args *g) {
    if (g->width == LANES)
        gemm_panel(how, how == FLOAT, 8, 1, *g);
    else
        gemm_panel(how, how == FLOAT, rows, 2, *g);
}

static void gemm_octet(const bt_gemm_args *g) { gemm(OCTET, 3, g); }
static void gemm_quad(const bt_gemm_args *g) { gemm(QUAD, 4, g); }
static void gemm_pair(const bt_gemm_args *g) { gemm(PAIR, 4, g); }
static void gemm_i16(const bt_gemm_args *g) { gemm(WORDS, 6, g); }
static void gemm_f32(const bt_gemm_args *g) { gemm(FLOAT, 6, g); }
static void sparse_u8(const bt_sparse_args *s) { sparse(PAIR, 2, *s); }
static void sparse_f32(const bt_sparse_args *s) { sparse(FLOAT, 2, *s); }
static void stack_u8(const bt_stack_args *s) { stack_bytes(2, 16, s); }
static void depthwise_i16(const bt_depthwise_args *d) { depthwise(WORDS, d); }
static void depthwise_f32(const bt_depthwise_args *d) { depthwise(FLOAT, d); }

/* Integer sums are left to `requantize`: these multiplies keep every vector unit busy, and have no register
 * to spare. */
#define GEMM(label, kernel, ...)                                                                             \
    &(const bt_gemm) {                                                                                       \
        .name = label, .run = kernel, .channels = 2 * LANES, .lanes = LANES, .pass_bytes = 1024, __VA_ARGS__ \
    }
#define BYTES .sparse = sparse_u8, .input = BT_UINT8, .weights = BT_INT8, .group = 4

extern const bt_kernels bt_portable;

const bt_kernels bt_avx2 = {
    .name = "avx2",
    .base = &bt_portable,
    .speeds = &(const bt_speeds){.bytes = {0, 28, 34, 37}, .int16 = 24, .transform = 6, .fetch = 9},
    .pivot = BT_RELU_PIVOT,
    .gemms = {GEMM("octet", gemm_octet, BYTES, .bound = BT_BOUND_OCTET, .rows = 3, .step = 8),
              GEMM("quad", gemm_quad, BYTES, .bound = BT_BOUND_QUAD, .rows = 4, .step = 8),
              GEMM("pair", gemm_pair, BYTES, .bound = BT_BOUND_PAIR, .rows = 4, .step = 4),
              GEMM("i16", gemm_i16, .input = BT_INT16, .weights = BT_INT16, .rows = 6, .group = 2, .step = 2),
              GEMM("f32", gemm_f32, .sparse = sparse_f32, .input = BT_FLOAT32, .weights = BT_FLOAT32,
                   .rows = 6, .group = 1, .step = 1, .finishes = WHOLE_CHANNELS)},
    .depthwises = {DEPTHWISE("i16", stack_u8, depthwise_i16, BT_UINT8, BT_INT16),
                   DEPTHWISE("i16", stack_i16, depthwise_i16, BT_INT16, BT_INT16),
                   DEPTHWISE("f32", stack_f32, depthwise_f32, BT_FLOAT32, BT_FLOAT32),
                   DEPTHWISE("f32", stack_bf16, depthwise_f32, BT_BFLOAT16, BT_FLOAT32)},
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    BYTE_KERNELS,
};

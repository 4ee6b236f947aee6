/* The kernels for WebAssembly with SIMD128. The compiler already builds the portable row kernels with it.
 *
 * Relaxed SIMD has byte products and an fma, but leaves their results to the machine. */
#include "epilogue.h"
#include "multiply.h"
#include "portable/stack.h"
#include "rows.h"

#define GEMM(label, kernel, type, terms)                                                                     \
    &(const bt_gemm) {                                                                                       \
        .name = label, .run = kernel, .input = type, .weights = type, .rows = ROWS, .channels = CHANNELS,    \
        .lanes = LANES, .group = terms, .step = terms, .pass_bytes = 1024                                    \
    }

#define DEPTHWISE(label, stacker, kernel, from, type)                                                        \
    &(const bt_depthwise) {                                                                                  \
        .name = label, .stack = stacker, .run = kernel, .input = from, .weights = type, .pixels = 1,         \
        .lanes = LANES                                                                                       \
    }

const bt_kernels bt_simd128 = {
    .name = "simd128",
    .base = &bt_portable,
    .speeds = &(const bt_speeds){.int16 = 12, .transform = 1.5f, .fetch = 6},
    .gemms = {GEMM("i16", gemm_i16, BT_INT16, 2), GEMM("f32", gemm_f32, BT_FLOAT32, 1)},
    .depthwises = {DEPTHWISE("i16", stack_u8, depthwise_i16, BT_UINT8, BT_INT16),
                   DEPTHWISE("i16", stack_i16, depthwise_i16, BT_INT16, BT_INT16),
                   DEPTHWISE("f32", stack_f32, depthwise_f32, BT_FLOAT32, BT_FLOAT32),
                   DEPTHWISE("f32", stack_bf16, depthwise_f32, BT_BFLOAT16, BT_FLOAT32)},
    .requantize = requantize,
    .requantize_activated = requantize_activated,
    .activate = activate,
    .measure = measure,
    .to_bytes = to_bytes,
    .to_words = to_words,
    .scale_sums = scale_sums,
    .normalize = normalize,
    .softmax_words = softmax_words,
};

/* The kernels for AVX2 with FMA. */
#include "../portable/rows.h"
#include "depthwise.h"
#include "gemm.h"
#include "quantize.h"
#include "requantize.h"
#include "winograd.h"

extern const bt_kernels bt_portable;

const bt_kernels bt_avx2 = {
    .name = "avx2",
    .base = &bt_portable,
    .gemms = {{"octet", gemm_octet, BT_UINT8, BT_BOUND_OCTET, 0},
              {"quad", gemm_quad, BT_UINT8, BT_BOUND_QUAD, 0},
              {"pair", gemm_pair, BT_UINT8, BT_BOUND_PAIR, 0},
              {"i16", gemm_i16, BT_INT16, BT_BOUND_NONE, 0},
              {"f32", gemm_f32, BT_FLOAT32, BT_BOUND_NONE, 0}},
    .pair_u8 = pair_u8,
    .depthwise_i16 = depthwise_i16,
    .depthwise_f32 = depthwise_f32,
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    .requantize = requantize,
    .lookup = lookup,
    .store = store_bytes_first,
    BT_ROW_KERNELS,
};

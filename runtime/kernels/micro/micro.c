/* Kernels for microcontrollers. The compiler's own macros choose Helium, the DSP extension or plain C.
 *
 * All three declare the same tiles and packing, so weights that were packed once suit each of them. */
#include "micro.h"
#include "wide.h"

#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE & 2
#include "helium.h"
#else
#ifdef MICRO_DSP
#include "dsp.h"
#else
#include "plain.h"
#endif
#include "words.h"
#endif

/* Each run is a pass of its own, which leaves the inner loops enough registers. */
static void gemm_i8(const bt_gemm_args *g) {
    const bt_windows *a = &g->a;
    size_t width = g->width, steps = a->run_bytes / MICRO_STEP;
    for (size_t t = 0; t < a->run_count; t++) {
        micro_pass pass = {.data = a->data + a->runs[t],
                           .rows = a->rows,
                           .row_count = a->row_count,
                           .weights = (const int8_t *)g->weights + t * a->run_bytes * width,
                           .steps = steps,
                           .width = width,
                           .start = t ? g->sums : g->start,
                           .start_pitch = t ? width : g->start_pitch,
                           .sums = g->sums};
        multiply_pass(&pass);
    }
}

static void stack_bytes(const bt_stack_args *s) {
    for (size_t piece = 0; piece < s->pieces; piece++) {
        uint8_t *out = (uint8_t *)s->out + piece * s->length;
        if (s->rows[0])
            flip_bytes((const uint8_t *)s->rows[0] + piece * s->pitch, 0, out, s->length);
        else
            memset(out, s->padding[0], s->length);
    }
}

static void center_bytes(const uint8_t *x, int8_t *out, size_t n) { flip_bytes(x, 0x80, (uint8_t *)out, n); }

BT_NOINLINE void micro_requantize(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    round_pixels(f, sums, width, pixels);
    const uint8_t *table = f->table;
    for (size_t x = 0; table && x < pixels; x++) {
        uint8_t *out = (uint8_t *)f->out + x * f->pitch;
        for (uint8_t *end = out + f->channels; out != end; out++) *out = table[*out];
    }
}

/* Generated firmware names those that it uses as gemm_INPUT_WEIGHTS and depthwise_INPUT_WEIGHTS. */
static const bt_gemm gemm_int8_int8 = {.name = "i8",
                                       .run = gemm_i8,
                                       .input = BT_INT8,
                                       .weights = BT_INT8,
                                       .rows = 2,
                                       .channels = 16,
                                       .lanes = 4,
                                       .group = MICRO_STEP,
                                       .step = MICRO_STEP};

#define WIDE_GEMM(label, kernel, type, terms)                                                                \
    {                                                                                                        \
        .name = label, .run = kernel, .input = type, .weights = type, .rows = 1, .channels = WIDE_LANES,     \
        .lanes = WIDE_LANES, .group = terms, .step = terms                                                   \
    }

static const bt_gemm gemm_int16_int16 = WIDE_GEMM("i16", gemm_pairs, BT_INT16, 2);
static const bt_gemm gemm_float32_float32 = WIDE_GEMM("f32", gemm_floats, BT_FLOAT32, 1);

static const bt_depthwise depthwise_uint8_int8 = {.name = "i8",
                                                  .stack = stack_bytes,
                                                  .run = depthwise_u8,
                                                  .input = BT_UINT8,
                                                  .weights = BT_INT8,
                                                  .unstacked = true,
                                                  .pixels = 1,
                                                  .lanes = MICRO_LANES};

static const bt_speeds micro_speeds = {.bytes = {1}, .int16 = 0.5f, .transform = 0.1f, .fetch = 1};

extern const bt_kernels bt_portable;

#ifdef BT_ON_DEVICE
static const bt_direct_kernels bt_micro = {
#else
const bt_kernels bt_micro = {
    .name = MICRO_NAME,
    .base = &bt_portable,
    .speeds = &micro_speeds,
    .gemms = {&gemm_int8_int8, &gemm_int16_int16, &gemm_float32_float32},
    .depthwises = {&depthwise_uint8_int8},
#endif
    .requantize = micro_requantize,
    .center = center_bytes,
    .rescale = MICRO_RESCALE,
    .store = MICRO_STORE,
};

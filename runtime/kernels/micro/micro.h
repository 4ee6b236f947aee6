/* What the microcontrollers' kernels share. micro.c takes these names from the headers for its CPU:
 *
 *     MICRO_NAME, multiply_pass, depthwise_u8                  helium.h, dsp.h or plain.h
 *     MICRO_RESCALE, MICRO_STORE, flip_bytes, round_pixels     helium.h or words.h */
#ifndef BT_MICRO_H
#define BT_MICRO_H

#pragma GCC diagnostic ignored "-Wunused-function" /* most of the rows are left to the base */
#include "../portable/rows.h"

#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_SIMD32) &&                             \
    defined(__ARM_FEATURE_UNALIGNED)
#define MICRO_DSP
#endif

enum { MICRO_STEP = 16 /* a product's terms */, MICRO_LANES = 8 /* a depthwise layer's channels */ };

/* For an operand of assembly. Left to choose many registers, GCC often finds no way. r7, r9 and r11 may be
 * the platform's. */
#define MICRO_IN(name) __asm__(#name)

/* One run of a product's rows, with weights of [steps][width][MICRO_STEP]. */
typedef struct {
    const char *data;
    const uint32_t *rows;
    size_t row_count;
    const int8_t *weights;
    size_t steps, width;
    const uint32_t *start;
    size_t start_pitch;
    uint32_t *sums;
} micro_pass;

#endif

/* What the AArch64 kernels are written with. */
#ifndef BT_NEON_VECTOR_H
#define BT_NEON_VECTOR_H

#include "kernels.h"

#include <arm_neon.h>

/* Has `x` computed here and no later. Little cores run instructions in the order given, and a compiler that
 * is free to hoist loads spills a tile's sums to make room for them. */
#define PIN(x) __asm__ volatile("" : "+w"(x))

/* For a loop that steps over every index up to a constant. */
#define EACH(i, count) UNROLLED for (size_t i = 0; i < (count); i++)

#define AS_FLOATS vreinterpretq_f32_s32
#define AS_BITS vreinterpretq_s32_f32

typedef int32x4_t __attribute__((aligned(4), may_alias)) unaligned;

BT_INLINE int32x4_t get(const void *p) {
    int32x4_t x = vreinterpretq_s32_u8(vld1q_u8(p));
    PIN(x);
    return x;
}

/* A load that is not replaced by a copy of an earlier one: a copy takes a turn of the multipliers' pipes. */
BT_INLINE int32x4_t get_anew(const void *p, size_t offset) {
    return *(const volatile unaligned *)((const char *)p + offset);
}

BT_INLINE uint8x8_t get_half(const void *p) {
    uint8x8_t x = vld1_u8(p);
    PIN(x);
    return x;
}

#endif

/* What the AArch64 kernels are written with.
 *
 * Little cores run instructions in the order given, and a tile's sums leave few registers free. So whatever
 * touches a tile is an instruction of inline assembly, which stays where it is put and works in place. With
 * intrinsics, compilers hoist loads and copy between types until they spill. They still pick the registers.
 */
#ifndef BT_NEON_VECTOR_H
#define BT_NEON_VECTOR_H

#include "kernels.h"

#include <arm_neon.h>
#include <math.h>

extern const bt_kernels bt_portable; /* for the rare cases */

/* A register, or its low half. The instruction says what its lanes are. */
typedef int32x4_t vec;
typedef int32x2_t half;

/* In `text`, %0 is `x` and the operands that follow are %1 and %2. SET only writes x; the others read it too.
 */
#define SET(text, x, a, b) __asm__ volatile(text : "=w"(x) : "w"(a), "w"(b))
#define UPDATE0(text, x) __asm__ volatile(text : "+w"(x))
#define UPDATE1(text, x, a) __asm__ volatile(text : "+w"(x) : "w"(a))
#define UPDATE2(text, x, a, b) __asm__ volatile(text : "+w"(x) : "w"(a), "w"(b))
/* Has `x` in a register here and no later. */
#define PIN(x) UPDATE0("", x)

#define FADD(x, a) UPDATE1("fadd %0.4s, %0.4s, %1.4s", x, a)
#define FSUB(x, a) UPDATE1("fsub %0.4s, %0.4s, %1.4s", x, a)
#define FMUL(x, a) UPDATE1("fmul %0.4s, %0.4s, %1.4s", x, a)

/* A loop up to a constant. */
#define EACH(i, count) UNROLLED for (size_t i = 0; i < (count); i++)

#define ROLLED _Pragma("GCC unroll 1")

/* Being volatile, these keep their place too, and a second load does not become a copy of the first: copies
 * compete with multiplies, and loads do not. */
BT_INLINE vec get(const void *p) {
    typedef vec __attribute__((aligned(1), may_alias)) unaligned;
    return *(const volatile unaligned *)p;
}

BT_INLINE half get_half(const void *p) {
    typedef half __attribute__((aligned(1), may_alias)) unaligned;
    return *(const volatile unaligned *)p;
}

BT_INLINE void put(void *p, vec x) { vst1q_u8(p, (uint8x16_t)x); }
BT_INLINE void put_half(void *p, vec x) { vst1_u8(p, vget_low_u8((uint8x16_t)x)); }

/* These are made where they are needed, and so hold no register while a tile is summed. */
BT_INLINE vec splat(int32_t value) {
    vec x;
    __asm__ volatile("dup %0.4s, %w1" : "=w"(x) : "r"(value));
    return x;
}

BT_INLINE vec splat_from(const void *word) {
    vec x;
    __asm__ volatile("ld1r {%0.4s}, %1" : "=w"(x) : "Q"(*(const char(*)[4])word));
    return x;
}

#endif

/* Two functions that C libraries get wrong for us. The fmaf of newlib, MinGW and older musl can round twice,
 * and newlib's sqrtf brings errno, with a kilobyte of RAM. */
#ifndef BT_EXACT_MATH_H
#define BT_EXACT_MATH_H

#include "common.h"

#include <math.h>

#if defined(__arm__) && defined(__GNUC__) && defined(__ARM_FEATURE_FMA)
BT_INLINE float bt_fma(float a, float b, float c) {
    __asm__("vfma.f32 %0, %1, %2" : "+t"(c) : "t"(a), "t"(b));
    return c;
}

BT_INLINE float bt_sqrt(float x) {
    __asm__("vsqrt.f32 %0, %0" : "+t"(x));
    return x;
}

#define fmaf bt_fma
#define sqrtf bt_sqrt
#elif (defined(__GNUC__) || defined(__clang__)) && defined(__FMA__) /* clang-cl lacks __GNUC__ */
#define fmaf __builtin_fmaf                                         /* the instruction, even without -O */
#elif !defined(FP_FAST_FMAF) && !defined(__ARM_FEATURE_FMA) && !defined(_M_ARM64) && !defined(__GLIBC__)
/* The product is exact in a double. A sum that is not is moved to its odd neighbour, so that it cannot pass
 * for a tie when it is rounded again. */
static inline float bt_fma(float a, float b, float c) {
    double product = (double)a * (double)b, sum = product + (double)c, part = sum - product;
    double error = (product - (sum - part)) + ((double)c - part);
    uint64_t bits, beyond = error * sum<0, short_of = error * sum> 0;
    memcpy(&bits, &sum, sizeof bits);
    bits = (bits - beyond) | beyond | short_of;
    memcpy(&sum, &bits, sizeof sum);
    return (float)sum;
}

#define fmaf bt_fma
#endif
#endif

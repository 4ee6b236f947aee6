/* Two functions that the C libraries of bare Arm boards get wrong for us: newlib's fmaf rounds twice, and its
 * sqrtf brings errno, with a kilobyte of RAM. */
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
#elif !defined(FP_FAST_FMAF) && !defined(__FMA__) && !defined(__ARM_FEATURE_FMA)
/* The product is exact in a double. A sum that is not is moved to its odd neighbour, so that it cannot pass
 * for a tie when it is rounded again. */
static float bt_fma(float a, float b, float c) {
    double product = (double)a * (double)b, sum = product + (double)c, part = sum - product;
    double error = (product - (sum - part)) + ((double)c - part);
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    if ((error < 0 || error > 0) && !(bits & 1)) bits = (error < 0) == (sum < 0) ? bits + 1 : bits - 1;
    memcpy(&sum, &bits, sizeof sum);
    return (float)sum;
}

#define fmaf bt_fma
#endif

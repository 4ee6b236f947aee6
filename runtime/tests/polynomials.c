/* The simd128 kernels take each step of their polynomials in double, and round twice, the second time by
 * splitting. This tries every
 * argument, and finds that it never differs from fma. Under 2^-32 in size, no product moves its sum near a
 * tie. */
#include "portable/scalar.h"

#include <stdio.h>

BT_INLINE size_t differences(const float *c, size_t degree, float limit, float sign) {
    uint32_t count = 0, last = bits_of(limit);
    for (uint32_t bits = bits_of(0x1p-32f); bits <= last; bits++) {
        float x = sign * float_of(bits), once = c[degree];
        double twice = once;
        UNROLLED for (size_t i = 1; i <= degree; i++) {
            double scaled = twice * (0x1p29 + 1);
            once = fmaf(once, x, c[degree - i]);
            twice = (scaled - (scaled - twice)) * x + c[degree - i];
        }
        count += once != (float)twice;
    }
    return count;
}

int main(void) {
    const float power[] = {1, BT_EXP2_1, BT_EXP2_2, BT_EXP2_3}, swish[] = {0.5f, 1.0f / 6};
    size_t powers = differences(power, 3, 0.5f, 1) + differences(power, 3, 0.5f, -1);
    size_t swishes = differences(swish, 1, 4, 1) + differences(swish, 1, 4, -1); /* it is clamped from 3 on */
    size_t gelus = differences(gelu_roots[0], 5, gelu_limit(false), 1) +
                   differences(gelu_roots[1], 5, gelu_limit(true), 1);
    printf("differences from fma: %zu in exp2, %zu in hard-swish, %zu in GELU\n", powers, swishes, gelus);
    return powers || swishes || gelus;
}

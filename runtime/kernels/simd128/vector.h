/* What the WebAssembly kernels are written with: four lanes, and the arithmetic of portable/scalar.h. */
#ifndef BT_SIMD128_VECTOR_H
#define BT_SIMD128_VECTOR_H

#include "portable/scalar.h"

#include <wasm_simd128.h>

extern const bt_kernels bt_portable; /* for the rare cases, and for what is left over of a row */

/* Operators work on these. A comparison gives `words` of all ones or zeros. */
typedef float floats __attribute__((vector_size(16)));
typedef double doubles __attribute__((vector_size(16)));
typedef uint32_t words __attribute__((vector_size(16)));

/* A loop up to a constant. */
#define EACH(i, count) UNROLLED for (size_t i = 0; i < (count); i++)

BT_INLINE floats get(const void *p) { return (floats)wasm_v128_load(p); }
BT_INLINE words get_words(const void *p) { return (words)wasm_v128_load(p); }
BT_INLINE void put(void *p, floats x) { wasm_v128_store(p, (v128_t)x); }
BT_INLINE floats all(float x) { return (floats)wasm_f32x4_splat(x); }
BT_INLINE floats converted(words x) { return (floats)wasm_f32x4_convert_i32x4((v128_t)x); }

BT_INLINE floats least(floats a, floats b) { return (floats)wasm_f32x4_pmin((v128_t)a, (v128_t)b); }
BT_INLINE floats greatest(floats a, floats b) { return (floats)wasm_f32x4_pmax((v128_t)a, (v128_t)b); }
BT_INLINE floats within(floats x, float low, float high) { return least(greatest(x, all(low)), all(high)); }
BT_INLINE floats zeroed(v128_t where, floats x) { return (floats)wasm_v128_andnot((v128_t)x, where); }

BT_INLINE floats canonicals(floats x) {
    return (floats)wasm_v128_bitselect((v128_t)x, wasm_i32x4_splat(0x7FC00000), (v128_t)(x == x));
}

/* ---- fma, for which there is no instruction ---- */

/* Four floats as doubles, in which their products are exact. */
typedef struct {
    doubles low, high;
} wide;

BT_INLINE wide widened(floats x) {
    return (wide){(doubles)wasm_f64x2_promote_low_f32x4((v128_t)x),
                  (doubles)wasm_f64x2_promote_low_f32x4(wasm_i64x2_shuffle((v128_t)x, (v128_t)x, 1, 1))};
}

BT_INLINE wide all_wide(float x) {
    return (wide){(doubles)wasm_f64x2_splat(x), (doubles)wasm_f64x2_splat(x)};
}

BT_INLINE floats narrowed(wide x) {
    return (floats)wasm_i64x2_shuffle(wasm_f32x4_demote_f64x2_zero((v128_t)x.low),
                                      wasm_f32x4_demote_f64x2_zero((v128_t)x.high), 0, 2);
}

BT_INLINE words low_words(wide x) {
    return (words)wasm_i32x4_shuffle((v128_t)x.low, (v128_t)x.high, 0, 2, 4, 6);
}

/* As in exact_math.h. */
BT_INLINE doubles odd_sum(doubles a, doubles b) {
    doubles sum = a + b, part = sum - a, side = ((a - (sum - part)) + (b - part)) * sum;
    v128_t beyond = (v128_t)(side < 0), inexact = beyond | (v128_t)(side > 0);
    return (doubles)(wasm_i64x2_add((v128_t)sum, beyond) | wasm_u64x2_shr(inexact, 63));
}

/* Rounding twice errs only if the double lies on a tie of floats. Below the normal floats, ties lie at other
 * bits, so any such result is in doubt. */
BT_INLINE floats fused_wide(wide a, wide b, wide c) {
    wide product = {a.low * b.low, a.high * b.high}, sum = {product.low + c.low, product.high + c.high};
    floats quick = narrowed(sum);
    v128_t tie = (v128_t)(low_words(sum) << 3 == 0x80000000u);
    v128_t tiny = wasm_i32x4_gt((v128_t)(0x80000000u - ((words)quick << 1)), wasm_i32x4_splat(0x7EFFFFFF));
    if (__builtin_expect(!wasm_v128_any_true(tie | tiny), 1)) return quick;
    return narrowed((wide){odd_sum(product.low, c.low), odd_sum(product.high, c.high)});
}

BT_INLINE floats fused(floats a, floats b, floats c) {
    return fused_wide(widened(a), widened(b), widened(c));
}

/* The integers nearest to the exact products, which need no second rounding. */
BT_INLINE words rounded_products(floats a, wide b) {
    wide x = widened(a);
    return low_words((wide){x.low * b.low + 0x1.8p52, x.high * b.high + 0x1.8p52});
}

/* ---- Functions ---- */

/* To the 24 bits of a float, by Veltkamp's splitting. */
BT_INLINE doubles rounded(doubles x) {
    doubles scaled = x * (0x1p29 + 1);
    return scaled - (scaled - x);
}

/* Each step rounds twice. For the polynomials here that never differs from fma, as tests/polynomials.c shows.
 */
BT_INLINE floats polynomial(const float *c, size_t degree, wide x) {
    wide p = all_wide(c[degree]);
    EACH (i, degree) {
        double term = c[degree - 1 - i];
        if (i) p = (wide){rounded(p.low), rounded(p.high)};
        p = (wide){p.low * x.low + term, p.high * x.high + term};
    }
    return narrowed(p);
}

BT_INLINE floats powers_of_two(floats t) {
    const float c[] = {1, BT_EXP2_1, BT_EXP2_2, BT_EXP2_3};
    floats n = t + BT_EXPONENT_ROUNDER;
    return polynomial(c, 3, widened(t - (n - BT_EXPONENT_ROUNDER))) * (floats)((words)n << 23);
}

BT_INLINE floats gelus(bool by_tanh, floats x) {
    wide a = widened((floats)wasm_i32x4_min(wasm_f32x4_abs((v128_t)x), (v128_t)all(gelu_limit(by_tanh))));
    floats root = polynomial(gelu_roots[by_tanh], 5, a), square = root * root;
    return fused_wide(a, widened(-(square * square)), widened(zeroed((v128_t)(x < 0), x)));
}

BT_INLINE floats activated(bt_activation kind, floats x) {
    switch (kind) {
    case BT_NO_ACTIVATION: return x;
    case BT_RELU: return zeroed((v128_t)(x < 0), x);
    case BT_HARD_SWISH: return x * within(polynomial((const float[]){0.5f, 1.0f / 6}, 1, widened(x)), 0, 1);
    case BT_SILU: return x / (powers_of_two(within(x * -1.44269504f, -120, 120)) + 1);
    case BT_GELU: return gelus(false, x);
    default: return gelus(true, x);
    }
}

#endif

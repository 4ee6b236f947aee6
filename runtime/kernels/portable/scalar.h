/* The arithmetic of docs/spec/arithmetic.md on one value, without branches so that loops vectorize. */
#ifndef BT_SCALAR_H
#define BT_SCALAR_H

#include "kernels.h"

#include "exact_math.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define BT_ROUNDER 12582912.0f /* adding 1.5 * 2^23 leaves the nearest integer in the low bits */
#define BT_EXPONENT_ROUNDER (BT_ROUNDER + 127) /* and this, the exponent field of two to its power */
#define BT_EXP2_1 0.69328293f
#define BT_EXP2_2 0.24221097f
#define BT_EXP2_3 0.05500893f
#define BT_SWISH_VERTEX 0.6911475f
#define BT_SWISH_FLOOR 0.52228476f
#define BT_LN2_HIGH 0.693359375f
#define BT_LN2_LOW -2.12194440e-4f

BT_INLINE uint32_t bits_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

BT_INLINE float float_of(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

BT_INLINE float minimum(float a, float b) { return b < a ? b : a; }
BT_INLINE float maximum(float a, float b) { return a < b ? b : a; }
BT_INLINE float clamp(float x, float low, float high) { return minimum(maximum(x, low), high); }
BT_INLINE float canonical(float x) { return x == x ? x : float_of(0x7FC00000); }

/* +0 or x. As a mask, because GCC makes six NEON instructions of a choice between floats. */
BT_INLINE float unless(bool condition, float x) { return float_of(bits_of(x) & ((uint32_t)condition - 1)); }

/* For |x| < 2^22. */
BT_INLINE int32_t nearest(float x) { return (int32_t)(bits_of(x + BT_ROUNDER) - bits_of(BT_ROUNDER)); }

/* The integer nearest to the exact product, in the low 22 bits. */
BT_INLINE uint32_t rounded_product(float a, float b) { return bits_of(fmaf(a, b, BT_ROUNDER)); }

/* A size that can be divided by, or NaN if it is not finite. */
BT_INLINE float usable(float size) { return maximum(size, 0x1p-60f) + (size - size); }

BT_INLINE float two_to(int32_t n) { return float_of(((uint32_t)n + 127) << 23); }

BT_INLINE uint16_t to_bfloat16(float x) {
    uint32_t bits = bits_of(canonical(x));
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

BT_INLINE float from_float16(uint16_t h) {
    uint32_t size = (uint32_t)(h & 0x7FFF) << 13;
    float x = (h & 0x7C00) == 0x7C00 ? float_of(size | 0x7F800000) : float_of(size) * 0x1p112f;
    return h & 0x8000 ? -x : x;
}

BT_INLINE uint16_t to_float16(float x) {
    if (x != x) return 0x7E00;
    float size = minimum(fabsf(x), 65536.0f);
    uint32_t bits = bits_of(size);
    uint32_t normal = (bits - (112u << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
    return (uint16_t)((bits_of(x) >> 16 & 0x8000) |
                      (size < 0x1p-14f ? (uint32_t)nearest(size * 0x1p24f) : normal));
}

BT_INLINE float exact_exp(float x) {
    x = clamp(x, -104.0f, 89.0f);
    int32_t k = nearest(x * 1.44269504f);
    float n = (float)k;
    float r = x - n * BT_LN2_HIGH - n * BT_LN2_LOW;
    float p = ((1.0f / 5040 * r + 1.0f / 720) * r + 1.0f / 120) * r + 1.0f / 24;
    p = (((p * r + 1.0f / 6) * r + 0.5f) * r + 1.0f) * r + 1.0f;
    return p * two_to(k >> 1) * two_to(k - (k >> 1)); /* 2^k alone may not be a float */
}

BT_INLINE float exact_log(float x) {
    uint32_t bits = bits_of(x < FLT_MIN ? x * 0x1p23f : x);
    float m = float_of((bits & 0x007FFFFF) | 0x3F000000);
    float n = (float)((int32_t)(bits >> 23) - 126) - (x < FLT_MIN ? 23.0f : 0.0f);
    n = m < 0.70710678f ? n - 1.0f : n;
    m = m < 0.70710678f ? m + m : m;
    float s = (m - 1.0f) / (m + 1.0f);
    float z = s * s;
    float p = (((2.0f / 9 * z + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z + 2.0f;
    float y = n * BT_LN2_HIGH + (n * BT_LN2_LOW + s * p);
    y = x > 0.0f ? y : NAN;
    y = x == INFINITY ? x : y;
    return x == 0.0f ? -INFINITY : y;
}

BT_INLINE float exact_tanh(float x) {
    float a = fabsf(x);
    float z = a * a;
    float near = a * ((((62.0f / 2835 * z - 17.0f / 315) * z + 2.0f / 15) * z - 1.0f / 3) * z + 1.0f);
    float far = 1.0f - 2.0f / (exact_exp(a + a) + 1.0f);
    return copysignf(a < 0.25f ? near : far, x);
}

BT_INLINE float exact_erf(float x) {
    float a = fabsf(x);
    float z = a * a;
    float t = 1.0f / (1.0f + 0.3275911f * a);
    float p = ((((-1.0f / 1320 * z + 1.0f / 216) * z - 1.0f / 42) * z + 1.0f / 10) * z - 1.0f / 3) * z + 1.0f;
    float q = (((1.061405429f * t - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t + 0.254829592f;
    return copysignf(a < 0.5f ? a * 1.12837917f * p : 1.0f - t * q * exact_exp(-z), x);
}

BT_INLINE float exact_pow(float a, float b) {
    float size = exact_exp(b * exact_log(fabsf(a)));
    float negative = floorf(b * 0.5f) == b * 0.5f ? size : -size;
    negative = floorf(b) == b ? negative : NAN;
    size = a < 0.0f ? negative : size;
    return b == 0.0f ? 1.0f : size;
}

/* For |t| <= 120. A tie goes to the odd n here, which gives the same bits as the even one. */
BT_INLINE float quick_exp2(float t) {
    float n = t + BT_EXPONENT_ROUNDER;
    float r = t - (n - BT_EXPONENT_ROUNDER);
    return fmaf(fmaf(fmaf(BT_EXP2_3, r, BT_EXP2_2), r, BT_EXP2_1), r, 1) * float_of(bits_of(n) << 23);
}

/* For SiLU and hard-swish. */
BT_INLINE float activation(bt_activation kind, float x) {
    if (kind == BT_HARD_SWISH) return x * clamp(fmaf(x, 1.0f / 6, 0.5f), 0, 1);
    return x / (quick_exp2(clamp(x * -1.44269504f, -120, 120)) + 1);
}

static const float gelu_roots[2][6] = {
    {0.84084855f, -0.16680325f, -0.052962714f, 0.007355307f, 0.0031939595f, -0.00053121579f},
    {0.84085175f, -0.16672451f, -0.053582601f, 0.0086829366f, 0.0024723366f, -0.00043705286f}};

BT_INLINE float gelu_limit(bool by_tanh) { return by_tanh ? 4.25f : 4.5f; }

BT_INLINE float gelu(bool by_tanh, float x) {
    const float *c = gelu_roots[by_tanh];
    uint32_t size = bits_of(fabsf(x)), limit = bits_of(gelu_limit(by_tanh));
    float a = float_of(size < limit ? size : limit); /* one instruction, and a NaN still stays in x */
    float root = fmaf(fmaf(fmaf(fmaf(fmaf(c[5], a, c[4]), a, c[3]), a, c[2]), a, c[1]), a, c[0]);
    float square = root * root;
    return fmaf(-a, square * square, unless(x < 0, x));
}

BT_INLINE float dense_activation(bt_activation kind, float x) {
    if (kind == BT_NO_ACTIVATION) return x;
    if (kind == BT_RELU) return unless(x < 0, x);
    return kind == BT_GELU || kind == BT_TANH_GELU ? gelu(kind == BT_TANH_GELU, x) : activation(kind, x);
}

/* The 32nd power of a parabola stands for the exponential, in four steps fewer than quick_exp2 takes. */
BT_INLINE float swish(float x, float slope) {
    float y = maximum(fmaf(x, slope, BT_SWISH_VERTEX), 0), p = fmaf(y, y, BT_SWISH_FLOOR);
    UNROLLED for (size_t i = 0; i < 4; i++) p *= p;
    return x / fmaf(p, p, 1);
}

static const float exp2_terms[] = {0.009661447f, 0.055962723f, 0.24022971f, 0.69311684f, 1};

/* Without fma, which small cores and WebAssembly lack. 2^128 is infinite, which gives 0. */
BT_INLINE float quick_sigmoid(float x) {
    float t = clamp(x * -1.44269504f, -126, 128), n = t + BT_EXPONENT_ROUNDER,
          r = t - (n - BT_EXPONENT_ROUNDER);
    float p = exp2_terms[0];
    UNROLLED for (size_t i = 1; i < 5; i++) p = p * r + exp2_terms[i];
    return 1 / (p * float_of(bits_of(n) << 23) + 1);
}

/* A Conv's activation and gain. */
BT_INLINE float with_gain(bt_activation kind, float x, float gain) {
    if (kind == BT_LEAKY_RELU) return x < 0 ? x * gain : x;
    return kind == BT_SWISH ? swish(x, gain) : dense_activation(kind, x) * gain;
}

/* A function ignores the arguments that it does not take. */
BT_INLINE float evaluate(bt_function function, float a, float b, float c) {
    switch (function) {
    case BT_ADD: return a + b;
    case BT_SUB: return a - b;
    case BT_MUL: return a * b;
    case BT_DIV: return a / b;
    case BT_MIN: return minimum(a, b);
    case BT_MAX: return maximum(a, b);
    case BT_POW: return exact_pow(a, b);
    case BT_ABS: return fabsf(a);
    case BT_FLOOR: return floorf(a);
    case BT_SQRT: return sqrtf(a);
    case BT_EXP: return exact_exp(a);
    case BT_LOG: return exact_log(a);
    case BT_TANH: return exact_tanh(a);
    case BT_ERF: return exact_erf(a);
    case BT_LESS: return a < b ? 1.0f : 0.0f;
    case BT_LESS_OR_EQUAL: return a <= b ? 1.0f : 0.0f;
    case BT_EQUAL: return a == b ? 1.0f : 0.0f;
    case BT_WHERE: return a != 0.0f ? b : c;
    case BT_ROUND: return rintf(a);
    case BT_SIGMOID: return quick_sigmoid(a);
    case BT_LEAK: return a < 0 ? a * b : a;
    case BT_QUICK_SWISH: return swish(a, b);
    case BT_FUNCTIONS: break;
    }
    return NAN;
}

#endif

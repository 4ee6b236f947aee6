/* The functions of portable/scalar.h on four vectors. They go a step at a time for all four, since each step
 * waits for the one before. See kernels.h. */

#define EACH_OF_FOUR UNROLLED for (size_t i = 0; i < 4; i++)
/* One step. Without the pin, GCC puts each vector's steps back together. */
#define STEP(x, value)                                                                                       \
    EACH_OF_FOUR {                                                                                           \
        x[i] = value;                                                                                        \
        PIN(x[i]);                                                                                           \
    }

typedef float loose_floats __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

BT_INLINE floats read_floats(const void *p) { return *(const loose_floats *)p; }
BT_INLINE void write_floats(void *p, floats x) { *(loose_floats *)p = x; }
BT_INLINE floats every(float x) { return x - (floats){0}; }
BT_INLINE floats converted(integers x) { return __builtin_convertvector(x, floats); }

BT_INLINE floats chosen(integers where, floats a, floats b) {
    return (floats)((where & (integers)a) | (~where & (integers)b));
}

BT_INLINE floats canonicals(floats x) { return chosen(x == x, x, every(float_of(0x7FC00000))); }

/* An integer less its zero point, or a float. */
BT_INLINE floats steps_at(bt_dtype dtype, const void *p, int32_t zero_point) {
    if (dtype == BT_FLOAT32) return read_floats(p);
    return converted((dtype == BT_UINT8 ? widen_bytes(p) : widen_words(p)) - zero_point);
}

/* Within the bounds, or 0 for NaN. */
BT_INLINE floats encodable(floats x, floats low, floats high) {
    return (floats)((integers)ceiled(floored(x, low), high) & (x == x));
}

/* p = the polynomial of x with these terms, the highest first. */
BT_INLINE void polynomials(floats p[4], const floats x[4], const float *terms, size_t count) {
    STEP(p, terms[0] * x[i] + terms[1])
    UNROLLED for (size_t j = 2; j < count; j++) STEP(p, p[i] * x[i] + terms[j])
}

BT_INLINE void exp_of_four(floats x[4]) {
    const float rounder = BT_ROUNDER + 2 * 127; /* leaves the sum of two exponent fields */
    floats k[4], p[4];
    STEP(x, ceiled(floored(x[i], every(-104)), every(89)))
    STEP(k, x[i] * 1.44269504f + rounder)
    STEP(x, x[i] - (k[i] - rounder) * BT_LN2_HIGH - (k[i] - rounder) * BT_LN2_LOW)
    polynomials(p, x, (const float[]){1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1},
                8);
    EACH_OF_FOUR {
        doublewords lower = (doublewords)k[i] >> 1;
        x[i] = p[i] * (floats)(lower << 23) * (floats)(((doublewords)k[i] - lower) << 23);
    }
}

BT_INLINE floats magnitude(floats x) { return (floats)((integers)x & INT32_MAX); }

/* `near` for x under `limit` in size and otherwise `far`, with the sign of x. */
BT_INLINE floats odd(floats x, float limit, floats near, floats far) {
    return (floats)((integers)magnitude(chosen(magnitude(x) < limit, near, far)) | ((integers)x & INT32_MIN));
}

BT_INLINE void tanh_of_four(floats x[4]) {
    floats far[4], z[4], p[4];
    STEP(far, magnitude(x[i]) + magnitude(x[i]))
    exp_of_four(far);
    STEP(far, 1 - 2 / (far[i] + 1))
    STEP(z, x[i] * x[i])
    polynomials(p, z, (const float[]){62.0f / 2835, -17.0f / 315, 2.0f / 15, -1.0f / 3, 1}, 5);
    EACH_OF_FOUR x[i] = odd(x[i], 0.25f, magnitude(x[i]) * p[i], far[i]);
}

BT_INLINE void erf_of_four(floats x[4]) {
    floats far[4], t[4], p[4];
    STEP(far, -(x[i] * x[i]))
    exp_of_four(far);
    STEP(t, 1 / (1 + 0.3275911f * magnitude(x[i])))
    polynomials(p, t, (const float[]){1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f},
                5);
    STEP(far, 1 - t[i] * p[i] * far[i])
    STEP(t, x[i] * x[i])
    polynomials(p, t, (const float[]){-1.0f / 1320, 1.0f / 216, -1.0f / 42, 1.0f / 10, -1.0f / 3, 1}, 6);
    EACH_OF_FOUR x[i] = odd(x[i], 0.5f, magnitude(x[i]) * 1.12837917f * p[i], far[i]);
}

BT_INLINE void sigmoid_of_four(floats x[4]) {
    floats n[4], p[4];
    STEP(x, ceiled(floored(x[i] * -1.44269504f, every(-126)), every(128)))
    STEP(n, x[i] + BT_EXPONENT_ROUNDER)
    STEP(x, x[i] - (n[i] - BT_EXPONENT_ROUNDER))
    polynomials(p, x, exp2_terms, 5);
    STEP(x, 1 / (p[i] * (floats)((doublewords)n[i] << 23) + 1))
}

BT_INLINE floats leaked(floats x, floats slope) { return chosen(x < 0, x * slope, x); }

BT_INLINE void silu_of_four(floats x[4]) {
    floats t[4], n[4], p[4];
    STEP(t, ceiled(floored(x[i] * -1.44269504f, every(-120)), every(120)))
    STEP(n, t[i] + BT_EXPONENT_ROUNDER)
    STEP(t, t[i] - (n[i] - BT_EXPONENT_ROUNDER))
    STEP(p, fused(every(BT_EXP2_3), t[i], every(BT_EXP2_2)))
    STEP(p, fused(p[i], t[i], every(BT_EXP2_1)))
    STEP(p, fused(p[i], t[i], every(1)))
    STEP(x, x[i] / fused(p[i], (floats)((doublewords)n[i] << 23), every(1)))
}

BT_INLINE void gelu_of_four(bool by_tanh, floats x[4]) {
    const float *c = gelu_roots[by_tanh];
    floats a[4], p[4];
    STEP(a, ceiled(magnitude(x[i]), every(gelu_limit(by_tanh))))
    STEP(p, fused(every(c[5]), a[i], every(c[4])))
    UNROLLED for (size_t j = 0; j < 4; j++) STEP(p, fused(p[i], a[i], every(c[3 - j])))
    STEP(p, p[i] * p[i])
    STEP(x, fused(-a[i], p[i] * p[i], at_least(x[i], every(0))))
}

/* As `with_gain` in portable/scalar.h. Vector i takes gain i % vectors. Both GELUs share their code. */
BT_INLINE void four_with_gain(bt_activation kind, bool by_tanh, floats x[4], const floats *gain,
                              size_t vectors) {
    if (kind == BT_LEAKY_RELU) {
        EACH_OF_FOUR x[i] = leaked(x[i], gain[i % vectors]);
        return;
    }
    if (kind == BT_SWISH) {
        floats p[4];
        STEP(p, floored(fused(x[i], gain[i % vectors], every(BT_SWISH_VERTEX)), every(0)))
        STEP(p, fused(p[i], p[i], every(BT_SWISH_FLOOR)))
        UNROLLED for (size_t j = 0; j < 4; j++) STEP(p, p[i] * p[i])
        STEP(x, x[i] / fused(p[i], p[i], every(1)))
        return;
    }
    if (kind == BT_SILU)
        silu_of_four(x);
    else if (kind == BT_HARD_SWISH)
        STEP(x, x[i] * ceiled(floored(fused(x[i], every(1.0f / 6), every(0.5f)), every(0)), every(1)))
    else
        gelu_of_four(by_tanh, x);
    EACH_OF_FOUR x[i] *= gain[i % vectors];
}

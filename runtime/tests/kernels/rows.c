/* The kernels over rows of floats. The bits of exp and its like are defined by scalar.h, so those are also
 * held to libm. */
#include "harness.h"
#include "portable/scalar.h"

static float plain(bt_function function, float a, float b, float c) {
    switch (function) {
    case BT_ADD: return a + b;
    case BT_SUB: return a - b;
    case BT_MUL: return a * b;
    case BT_DIV: return a / b;
    case BT_MIN: return b < a ? b : a;
    case BT_MAX: return a < b ? b : a;
    case BT_ABS: return fabsf(a);
    case BT_FLOOR: return floorf(a);
    case BT_SQRT: return sqrtf(a);
    case BT_LESS: return (float)isless(a, b);
    case BT_LESS_OR_EQUAL: return (float)islessequal(a, b);
    case BT_EQUAL: return (float)(islessequal(a, b) && islessequal(b, a));
    case BT_WHERE: return fpclassify(a) == FP_ZERO ? c : b;
    case BT_LEAK: return isless(a, 0) ? a * b : a;
    case BT_ROUND: return (float)nearbyint(a);
    default: return evaluate(function, a, b, c);
    }
}

static bool near_libm(bt_function function, float a, float b, float actual) {
    if (function == BT_SIGMOID && a > -80) return fabs(actual * (1 + exp(-a)) - 1) < 1e-5;
    double truth = function == BT_EXP                                        ? exp(a)
                   : function == BT_LOG                                      ? log(a)
                   : function == BT_TANH                                     ? tanh(a)
                   : function == BT_ERF                                      ? erf(a)
                   : function == BT_POW && a > 0 && a < 100 && fabsf(b) < 10 ? pow(a, b)
                                                                             : actual;
    if (!isfinite((float)truth)) return same_floats(&actual, &(float){(float)truth}, 1);
    return fabs(actual - truth) <= (function == BT_POW ? 3e-5 : 2e-6) * fabs(truth) + 0x1p-148;
}

void test_apply(const bt_kernels *set) {
    bt_function function = (bt_function)random_in(0, BT_FUNCTIONS - 1);
    size_t n = size_in(1, 67);
    float *a = random_floats(n), *b = random_floats(n), *c = random_floats(n);
    float *out = guarded(4 * n), *expected = guarded(4 * n);
    for (size_t i = 0; i < n; i++) expected[i] = plain(function, a[i], b[i], c[i]);
    set->apply(function, a, b, c, out, n);
    CHECK(same_floats(out, expected, n));
    for (size_t i = 0; i < n; i++) CHECK(near_libm(function, a[i], b[i], out[i]));
}

void test_fold(const bt_kernels *set) {
    bt_function function = (bt_function[]){BT_ADD, BT_MIN, BT_MAX}[random_in(0, 2)];
    size_t n = random_in(0, 3) ? size_in(1, 67) : 1, rows = size_in(1, 19);
    ptrdiff_t pitch = (ptrdiff_t)(n + size_in(0, 3));
    float *x = random_floats(span(rows, (size_t)pitch, n)), *total = random_floats(n);
    float *expected = copy_of(total, 4 * n);
    if (!random_in(0, 3)) x += (ptrdiff_t)(rows - 1) * pitch, pitch = -pitch;
    for (size_t i = 0; i < n; i++)
        for (size_t r = 0; r < rows; r++)
            expected[i] = plain(function, expected[i], (x + (ptrdiff_t)r * pitch)[i], 0);
    set->fold(function, x, rows, pitch, total, n);
    CHECK(same_floats(total, expected, n));
}

void test_weigh(const bt_kernels *set) {
    size_t n = size_in(1, 67), taps = (size_t)random_in(0, BT_TAPS);
    float *weights = random_floats(BT_TAPS), *total = random_floats(n), *expected = guarded(4 * n);
    const float *rows[BT_TAPS] = {NULL};
    memcpy(expected, total, 4 * n);
    for (size_t tap = 0; tap < taps; tap++) {
        rows[tap] = random_floats(n);
        for (size_t i = 0; i < n; i++) expected[i] += weights[tap] * rows[tap][i];
    }
    set->weigh(rows, weights, taps, total, n);
    CHECK(same_floats(total, expected, n));
}

void test_lerp(const bt_kernels *set) {
    size_t n = size_in(1, 67);
    float *a = random_floats(n), *b = random_floats(n), *out = guarded(4 * n), *expected = guarded(4 * n);
    float fraction = (float)extreme_in(0, 999) / 999;
    for (size_t i = 0; i < n; i++) expected[i] = a[i] + (b[i] - a[i]) * fraction;
    set->lerp(a, b, fraction, out, n);
    CHECK(same_floats(out, expected, n));
}

void test_lrn(const bt_kernels *set) {
    bt_lrn_parameters p = {(uint32_t)random_in(1, 8), (float)random_in(1, 999) / 7777,
                           random_in(0, 1) ? 0.75f : 0.6f, 2};
    size_t n = size_in(1, 67);
    float *x = random_floats(n), *out = guarded(4 * n), *expected = guarded(4 * n);
    for (size_t i = 0; i < n; i++) {
        float total = 0;
        for (size_t k = 0, at = i - (p.size - 1) / 2; k < p.size; k++, at++)
            total += at < n ? x[at] * x[at] : 0;
        float base = p.bias + p.alpha * total, root = sqrtf(base);
        expected[i] = x[i] / (p.beta == 0.75f ? root * sqrtf(root) : exact_pow(base, p.beta));
    }
    set->lrn(&p, x, guarded(4 * (n + p.size - 1)), out, n);
    CHECK(same_floats(out, expected, n));
}

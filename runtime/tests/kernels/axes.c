/* The kernels along an axis. Softmax is held to its written steps, and to libm. */
#include "harness.h"
#include "portable/scalar.h"

static float plain_decay(float d) {
    double n = nearbyint((double)d * (double)1.44269504f);
    if (!(n > -127)) return d == d ? 0 : d;
    const float coefficients[] = {0.009666204f, 0.05550524f, 0.24022353f, 0.6931471f, 1};
    float r = fmaf(d, 1.44269504f, (float)-n), p = 0.0013324005f;
    for (size_t i = 0; i < 5; i++) p = fmaf(p, r, coefficients[i]);
    float e = ldexpf(p, (int)n);
    CHECK(fabs(e - exp(d)) <= 2e-6 * exp(d));
    return e;
}

static int32_t plain_argmax(const float *x, size_t n, size_t step) {
    float most = -INFINITY;
    int32_t best = 0;
    for (size_t i = 0; i < n; i++)
        if (x[i * step] > most) most = x[i * step], best = (int32_t)i;
    return best;
}

static void plain_softmax(const float *x, size_t n, size_t step, bool logarithm, float *out) {
    float most = x[(size_t)plain_argmax(x, n, step) * step], sums[16] = {0};
    for (size_t i = 0; i < n; i++) sums[i % 16] += plain_decay(x[i * step] - most);
    for (size_t half = 8; half; half /= 2)
        for (size_t i = 0; i < half; i++) sums[i] += sums[i + half];
    for (size_t i = 0; i < n; i++) {
        float d = x[i * step] - most;
        out[i * step] = canonical(logarithm ? d - exact_log(sums[0]) : plain_decay(d) * (1 / sums[0]));
    }
}

static float *random_scores(size_t count) {
    float *x = random_floats(count);
    for (size_t i = random_in(0, 2) ? 0 : count; i < count; i++) x[i] = (float)random_in(-9999, 999) / 99;
    return x;
}

void test_softmax_columns(const bt_kernels *set) {
    size_t n = size_in(1, 40), width = BT_COLUMNS * size_in(1, 3);
    bool logarithm = random_in(0, 1);
    float *x = random_scores(n * width), *expected = guarded(4 * n * width);
    for (size_t c = 0; c < width; c++) plain_softmax(x + c, n, width, logarithm, expected + c);
    set->softmax_columns(x, n, width, logarithm);
    SAME(x, expected, n * width);
}

void test_softmax_row(const bt_kernels *set) {
    size_t n = size_in(16, 99);
    bool logarithm = random_in(0, 1);
    float *x = random_scores(n), *out = guarded(4 * n), *expected = guarded(4 * n);
    plain_softmax(x, n, 1, logarithm, expected);
    set->softmax_row(x, n, logarithm, out);
    SAME(out, expected, n);
}

void test_argmax_columns(const bt_kernels *set) {
    size_t n = size_in(1, 40), width = BT_COLUMNS * size_in(1, 3);
    float *x = random_floats(n * width);
    int32_t *out = guarded(4 * width);
    set->argmax_columns(x, n, width, out);
    for (size_t c = 0; c < width; c++) CHECK(out[c] == plain_argmax(x + c, n, width));
}

void test_argmax_row(const bt_kernels *set) {
    size_t n = size_in(16, 99);
    float *x = random_floats(n);
    int32_t out;
    set->argmax_row(x, n, &out);
    CHECK(out == plain_argmax(x, n, 1));
}

void test_max_rows(const bt_kernels *set) {
    size_t count = size_in(1, 5), n = size_in(16, 99), pitch = n + size_in(0, 3);
    float *x = random_floats(span(count, pitch, n)), *out = guarded(4 * count);
    set->max_rows(&(bt_rows){.x = x, .pitch = (ptrdiff_t)pitch, .count = count, .width = n}, out);
    for (size_t r = 0; r < count; r++, x += pitch)
        CHECK(out[r] == maximum(-INFINITY, x[plain_argmax(x, n, 1)]));
}

void test_deviate(const bt_kernels *set) {
    size_t count = size_in(1, 9), width = size_in(1, 67), pitch = width + size_in(0, 3);
    float *x = random_floats(span(count, pitch, width)), *from = random_floats(width);
    float *sums = random_floats(width), *squares = random_floats(width);
    float *own_sums = copy_of(sums, 4 * width), *own_squares = copy_of(squares, 4 * width);
    for (size_t c = 0; c < width; c++)
        for (size_t r = 0; r < count; r++) {
            float d = x[r * pitch + c] - from[c];
            own_sums[c] += d;
            own_squares[c] = fmaf(d, d, own_squares[c]);
        }
    set->deviate(&(bt_rows){.x = x, .pitch = (ptrdiff_t)pitch, .count = count, .width = width}, from, sums,
                 squares);
    CHECK(same_floats(sums, own_sums, width) && same_floats(squares, own_squares, width));
}

void test_sum_bytes(const bt_kernels *set) {
    size_t rows = random_in(0, 3) ? size_in(1, 9) : 256, width = size_in(BT_SUMMED_BYTES, 99);
    size_t pitch = width + size_in(0, 3);
    uint8_t *x = random_bytes(span(rows, pitch, width));
    uint16_t *sums = guarded(2 * width);
    uint32_t *squares = guarded(4 * width);
    set->sum_bytes(&(bt_block){.data = x, .rows = rows, .width = width, .pitch = (ptrdiff_t)pitch}, sums,
                   squares);
    for (size_t c = 0; c < width; c++) {
        uint32_t total = 0, squared = 0;
        for (size_t at = c; at < rows * pitch; at += pitch)
            total += x[at], squared += (uint32_t)x[at] * x[at];
        CHECK(sums[c] == total && squares[c] == squared);
    }
}

void test_lerp_pixels(const bt_kernels *set) {
    size_t sources = size_in(1, 5), first = size_in(0, 3), channels = size_in(1, 40), count = size_in(1, 9);
    float *x = random_floats(sources * channels + BT_COLUMNS), *fractions = random_floats(count);
    float *out = guarded(4 * (count * channels + BT_COLUMNS)), *expected = guarded(4 * count * channels);
    uint32_t *pairs = guarded(8 * count);
    for (size_t i = 0; i < 2 * count; i++) pairs[i] = (uint32_t)size_in(first, first + sources - 1);
    for (size_t i = 0; i < count; i++)
        for (size_t c = 0; c < channels; c++) {
            float a = x[(pairs[2 * i] - first) * channels + c],
                  b = x[(pairs[2 * i + 1] - first) * channels + c];
            expected[i * channels + c] = a + (b - a) * fractions[i];
        }
    set->lerp_pixels(&(bt_lerp_args){x, first, channels, count, pairs, fractions}, out);
    CHECK(same_floats(out, expected, count * channels));
}

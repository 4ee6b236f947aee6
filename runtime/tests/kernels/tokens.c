/* The kernels of Dense, Normalize and Attention, against the formulas of docs/spec/arithmetic.md. */
#include "harness.h"
#include "portable/scalar.h"

/* One wild value spoils a whole row here, so most cases have none. */
static float *tame_floats(size_t count) {
    float *x = random_floats(count);
    bool wild = !random_in(0, 3);
    for (size_t i = 0; i < count; i++)
        if (!wild || random_in(0, 30)) x[i] = (float)random_in(-9999, 9999) / 1000;
    return x;
}

static bt_rows random_rows(size_t width, bool gained) {
    bt_rows a = {.count = size_in(1, 6), .width = width, .pitch = (ptrdiff_t)(width + size_in(0, 3))};
    a.x = tame_floats(span(a.count, (size_t)a.pitch, width));
    a.gain = gained ? tame_floats(width) : NULL;
    a.shift = gained ? tame_floats(width) : NULL;
    return a;
}

static float element(const bt_rows *a, size_t r, size_t i) { return a->x[r * (size_t)a->pitch + i]; }

static float gained(const bt_rows *a, size_t r, size_t i) {
    return a->gain ? fmaf(element(a, r, i), a->gain[i], a->shift[i]) : element(a, r, i);
}

static double round_product(float a, float b) { return nearbyint((double)a * b); }
static float quotient(float a, float b) { return b == 0 ? 0 : a / b; }

void test_measure(const bt_kernels *set) {
    bt_rows a = random_rows(size_in(1, 99), random_in(0, 1));
    float *low = guarded(4 * a.count), *high = guarded(4 * a.count);
    set->measure(&a, low, high);
    for (size_t r = 0; r < a.count; r++) {
        float least = 0, greatest = 0;
        bool nan = false;
        for (size_t i = 0; i < a.width; i++) {
            nan |= isnan(gained(&a, r, i)) != 0;
            least = fminf(least, gained(&a, r, i));
            greatest = fmaxf(greatest, gained(&a, r, i));
        }
        CHECK(nan ? isnan(low[r]) || isnan(high[r]) : low[r] == least && high[r] == greatest);
    }
}

void test_to_bytes(const bt_kernels *set) {
    bt_bytes_args a = {.rows = random_rows(size_in(1, 199), random_in(0, 1)),
                       .flip = random_in(0, 1) ? 128 : 0};
    a.pitch = a.rows.width + size_in(0, 3);
    size_t bytes = span(a.rows.count, a.pitch, a.rows.width);
    float *inverses = guarded(4 * a.rows.count);
    int32_t *zeros = guarded(4 * a.rows.count);
    for (size_t r = 0; r < a.rows.count; r++) {
        inverses[r] = (float)random_in(1, 40) / 2;
        zeros[r] = extreme_in(0, 255);
    }
    a.inverses = inverses;
    a.zeros = zeros;
    a.out = random_bytes(bytes);
    uint8_t *expected = copy_of(a.out, bytes);
    set->to_bytes(&a);
    for (size_t r = 0; r < a.rows.count; r++)
        for (size_t i = 0, at = r * a.pitch; i < a.rows.width; i++, at++) {
            double q = round_product(gained(&a.rows, r, i), inverses[r]) + zeros[r];
            bool possible = fabs(q) < 30000; /* a row's own grid holds it */
            expected[at] = possible ? (uint8_t)fmin(fmax(q, 0), 255) ^ a.flip : a.out[at];
        }
    SAME(a.out, expected, bytes);
}

void test_to_words(const bt_kernels *set) {
    bt_rows a = random_rows(random_in(0, 1) ? size_in(1, 70) : 32 * size_in(1, 2), false);
    size_t pitch = a.width + size_in(0, 3), count = span(a.count, pitch, a.width);
    float levels = (float)extreme_in(1, BT_WORD_LEVELS), *steps = guarded(4 * a.count);
    int16_t *out = random_int16s(count, -9, 9), *expected = copy_of(out, 2 * count);
    set->to_words(&a, levels, out, pitch, steps);
    for (size_t r = 0; r < a.count; r++) {
        float size = 0x1p-60f;
        for (size_t i = 0; i < a.width; i++)
            size = isfinite(element(&a, r, i)) ? maximum(size, fabsf(element(&a, r, i))) : NAN;
        for (size_t i = 0, at = r * pitch; i < a.width; i++, at++)
            expected[at] = isnan(size) ? out[at] : (int16_t)round_product(element(&a, r, i), levels / size);
        CHECK(same_floats(steps + r, &(float){size * (1 / levels)}, 1));
    }
    SAME(out, expected, count);
}

void test_scale_sums(const bt_kernels *set) {
    bt_scale_args a = {.rows = size_in(1, 7), .channels = size_in(1, 70)};
    size_t pitch = a.channels + size_in(0, 3), count = span(a.rows, pitch, a.channels);
    a.width = a.channels + size_in(0, 3);
    a.pitch = a.residual_pitch = (ptrdiff_t)pitch;
    a.sums = random_int32s(span(a.rows, a.width, a.channels));
    a.zeros = random_int32s(a.rows);
    a.totals = random_int32s(a.channels);
    float *steps = tame_floats(a.rows);
    for (size_t r = 0; r < a.rows; r++) steps[r] *= 0x1p-34f;
    a.steps = steps;
    a.multiplier = tame_floats(a.channels);
    a.offset = tame_floats(a.channels);
    a.activation = (bt_activation)random_in(0, BT_DENSE_ACTIVATIONS - 1);
    a.residual = random_in(0, 1) ? tame_floats(count) : NULL;
    a.out = random_floats(count);
    float *expected = copy_of(a.out, 4 * count);
    for (size_t r = 0; r < a.rows; r++)
        for (size_t c = 0, at = r * pitch; c < a.channels; c++, at++) {
            int32_t total = (int32_t)(a.sums[r * a.width + c] - (int64_t)a.zeros[r] * a.totals[c]);
            float x =
                dense_activation(a.activation, fmaf((float)total * steps[r], a.multiplier[c], a.offset[c]));
            expected[at] = canonical(a.residual ? x + a.residual[at] : x);
        }
    set->scale_sums(&a);
    SAME(a.out, expected, count);
}

static float in_lanes(const bt_rows *a, size_t r, float mean, bool squares) {
    float lanes[64] = {0};
    for (size_t i = 0; i < a->width; i++) {
        float d = element(a, r, i) - mean;
        lanes[i % 64] = fmaf(d, squares ? d : 1, lanes[i % 64]);
    }
    for (size_t half = 32; half; half /= 2)
        for (size_t i = 0; i < half; i++) lanes[i] += lanes[half + i];
    return lanes[0] / (float)a->width;
}

void test_normalize(const bt_kernels *set) {
    bt_rows a = random_rows(random_in(0, 1) ? size_in(1, 200) : 64 * size_in(1, 3), true);
    size_t pitch = a.width + size_in(0, 3), count = span(a.count, pitch, a.width);
    bool centered = random_in(0, 1);
    float *out = random_floats(count), *expected = copy_of(out, 4 * count);
    for (size_t r = 0; r < a.count; r++) {
        float mean = centered ? in_lanes(&a, r, 0, false) : 0;
        float factor = 1 / sqrtf(in_lanes(&a, r, mean, true) + 1e-5f);
        for (size_t i = 0; i < a.width; i++)
            expected[r * pitch + i] =
                canonical(fmaf((element(&a, r, i) - mean) * factor, a.gain[i], a.shift[i]));
    }
    set->normalize(&a, centered, 1e-5f, out, (ptrdiff_t)pitch);
    SAME(out, expected, count);
}

enum { MOST_KEYS = 23 };

static bt_softmax_args random_softmax(void) {
    bt_softmax_args a = {.keys = size_in(1, MOST_KEYS),
                         .queries = BT_QUERY_LANES * size_in(1, 4),
                         .whole_mask = random_in(0, 1),
                         .scale = 0.3f};
    size_t count = a.keys * (a.whole_mask ? a.queries : 1);
    float *mask = tame_floats(count);
    for (size_t i = 0; i < count; i++)
        if (!random_in(0, 3)) mask[i] = random_in(0, 1) ? -INFINITY : -FLT_MAX;
    a.mask = mask;
    return a;
}

static float mask_of(const bt_softmax_args *a, size_t j, size_t c) {
    return a->mask[a->whole_mask ? j * a->queries + c : j];
}

void test_softmax(const bt_kernels *set) {
    bt_softmax_args a = random_softmax();
    float *scores = a.scores = tame_floats(a.keys * a.queries), *e = copy_of(scores, 4 * a.keys * a.queries);
    for (size_t c = 0; c < a.queries; c++) {
        float most = -FLT_MAX, total = 0, *column = e + c;
        for (size_t j = 0, at = 0; j < a.keys; j++, at += a.queries)
            most = fmaxf(most, column[at] = fmaf(column[at], a.scale, mask_of(&a, j, c)));
        for (size_t at = 0; at < a.keys * a.queries; at += a.queries)
            total += column[at] = exact_exp(column[at] - most);
        for (size_t at = 0; at < a.keys * a.queries; at += a.queries) column[at] *= quotient(1, total);
    }
    set->softmax(&a);
    CHECK(same_floats(scores, e, a.keys * a.queries));
}

static float *random_steps(size_t count) {
    float *steps = guarded(4 * count);
    for (size_t i = 0; i < count; i++) steps[i] = (float)random_in(1, 999) * 0x1p-22f;
    return steps;
}

void test_softmax_words(const bt_kernels *set) {
    bt_softmax_args a = random_softmax();
    size_t length = bt_round_up(a.keys, BT_KEY_GROUP), count = length * a.queries;
    a.scores = random_int32s(count);
    const int32_t *sums = copy_of(a.scores, 4 * count);
    a.query_steps = random_steps(a.queries);
    a.key_steps = random_steps(a.keys);
    a.value_steps = random_steps(a.keys);
    a.shares = guarded(2 * count);
    a.out_steps = guarded(4 * a.queries);
    set->softmax_words(&a);
    for (size_t c = 0; c < a.queries; c++) {
        float p[MOST_KEYS + BT_KEY_GROUP] = {0}, most = -FLT_MAX, all = 0, total = 0;
        for (size_t j = 0; j < a.keys; j++) {
            float scaled = (float)sums[j * a.queries + c] * (a.query_steps[c] * a.scale);
            most = fmaxf(most, p[j] = fmaf(scaled, a.key_steps[j], mask_of(&a, j, c)));
        }
        for (size_t j = 0; j < a.keys; j++) {
            float t = (p[j] - most) * 1.44269504f, e = t < -30 ? 0 : quick_exp2(t);
            all += e;
            total += p[j] = e * a.value_steps[j];
        }
        CHECK(same_floats(a.out_steps + c, &(float){quotient(total, all * 32767)}, 1));
        for (size_t j = 0; j < length && !isnan(total); j++)
            CHECK(a.shares[(j / BT_KEY_GROUP * a.queries + c) * BT_KEY_GROUP + j % BT_KEY_GROUP] ==
                  round_product(p[j], quotient(32767, total)));
    }
}

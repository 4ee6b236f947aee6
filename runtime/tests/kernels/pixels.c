/* The kernels that resize frames. */
#include "harness.h"

static uint8_t clamped(int64_t total, int64_t one) {
    return (uint8_t)(total < 0 ? 0 : total / one > 255 ? 255 : total / one);
}

void test_from_nv12(const bt_kernels *set) {
    size_t count = 2 * size_in(1, 40);
    uint8_t *luma = random_bytes(count), *chroma = random_bytes(count), *out = guarded(3 * count);
    set->from_nv12(luma, chroma, out, count);
    for (size_t x = 0; x < count; x++) {
        int64_t y = (luma[x] > 16 ? luma[x] - 16 : 0) * 1220542 + (1 << 19);
        int64_t u = chroma[x / 2 * 2] - 128, v = chroma[x | 1] - 128;
        CHECK(out[3 * x] == clamped(y + 1673527 * v, 1 << 20));
        CHECK(out[3 * x + 1] == clamped(y - 409993 * u - 852492 * v, 1 << 20));
        CHECK(out[3 * x + 2] == clamped(y + 2116026 * u, 1 << 20));
    }
}

static bt_across_args random_columns(size_t taps) {
    size_t count = size_in(1, 20), last = size_in(0, 50);
    uint32_t *offsets = guarded(count * sizeof *offsets);
    for (size_t i = 0; i < count; i++) offsets[i] = (uint32_t)(3 * (i % 2 ? last : size_in(0, last)));
    return (bt_across_args){.row = random_bytes(3 * (last + taps) + 2),
                            .offsets = offsets,
                            .count = count,
                            .taps = taps,
                            .swap = random_in(0, 1)};
}

/* Their sums reach past both ends of a byte's range. */
static int32_t *filter_weights(size_t count, size_t taps) {
    int32_t *weights = guarded(count * sizeof *weights), most = (2 << BT_FILTER_BITS) / (int32_t)taps;
    for (size_t i = 0; i < count; i++) weights[i] = extreme_in(-most / 2, most);
    return weights;
}

void test_blend_across(const bt_kernels *set) {
    bt_across_args a = random_columns(2);
    int32_t *weights = guarded(a.count * sizeof *weights);
    for (size_t i = 0; i < a.count; i++) weights[i] = extreme_in(0, BT_BLEND_ONE) * 65535 + BT_BLEND_ONE;
    a.weights = weights;
    int16_t *out = guarded(3 * a.count * sizeof *out);
    set->blend_across(&a, out);
    for (size_t i = 0; i < 3 * a.count; i++) {
        const uint8_t *left = a.row + a.offsets[i / 3] + (a.swap ? 2 - i % 3 : i % 3);
        int32_t weight = weights[i / 3] / 65536;
        CHECK(out[i] == (left[0] * (BT_BLEND_ONE - weight) + left[3] * weight) / 16);
    }
}

void test_blend_down(const bt_kernels *set) {
    size_t n = size_in(1, 100);
    int16_t *upper = random_int16s(n, 0, 255 * 128), *lower = random_int16s(n, 0, 255 * 128);
    int32_t weight = extreme_in(0, BT_BLEND_ONE);
    uint8_t *out = guarded(n);
    set->blend_down(upper, lower, (int16_t)weight, out, n);
    for (size_t i = 0; i < n; i++)
        CHECK(out[i] == (upper[i] * (BT_BLEND_ONE - weight) / 65536 + lower[i] * weight / 65536 + 2) / 4);
}

static uint8_t filtered(const uint8_t *x, size_t step, const int32_t *weights, size_t taps) {
    int64_t total = 1 << (BT_FILTER_BITS - 1);
    for (size_t k = 0; k < taps; k++) total += x[k * step] * weights[k];
    return clamped(total, 1 << BT_FILTER_BITS);
}

void test_filter_across(const bt_kernels *set) {
    bt_across_args a = random_columns(2 * size_in(1, 6));
    a.weights = filter_weights(a.count * a.taps, a.taps);
    uint8_t *out = guarded(3 * a.count);
    set->filter_across(&a, out);
    for (size_t i = 0; i < 3 * a.count; i++) {
        const uint8_t *first = a.row + a.offsets[i / 3] + (a.swap ? 2 - i % 3 : i % 3);
        CHECK(out[i] == filtered(first, 3, a.weights + i / 3 * a.taps, a.taps));
    }
}

void test_filter_down(const bt_kernels *set) {
    size_t n = size_in(1, 300), taps = size_in(1, 9);
    uint8_t *rows = random_bytes(taps * n), *out = guarded(n);
    int32_t *weights = filter_weights(taps, taps);
    set->filter_down(rows, weights, taps, out, n);
    for (size_t i = 0; i < n; i++) CHECK(out[i] == filtered(rows + i, n, weights, taps));
}

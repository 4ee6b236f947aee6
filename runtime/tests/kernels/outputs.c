/* The kernels that finish sums, and those that move bytes. */
#include "harness.h"

#include <math.h>

static bt_pixels random_pixels(const bt_requantize_args *q, size_t *bytes) {
    size_t pitch = q->channels + size_in(0, 1) * size_in(1, 20),
           line = q->width * pitch + size_in(0, 1) * size_in(1, 9);
    *bytes = span(q->rows, line, span(q->width, pitch, q->channels));
    return (bt_pixels){random_bytes(*bytes), line, pitch};
}

void test_requantize(const bt_kernels *set) {
    bt_requantize_args q = {.rows = size_in(1, 3),
                            .width = size_in(1, 19),
                            .zero_point = random_in(0, 255),
                            .residual_zero_point = random_in(0, 255),
                            .high = 255};
    q.channels = random_in(0, 1) ? 8 * size_in(1, 2) : size_in(1, BT_STRIP);
    q.sums_line = q.width + size_in(0, 2);
    q.sums = random_int32s(span(q.rows, q.sums_line, q.width) * BT_STRIP);
    bool ties = random_in(0, 1);
    float *multiplier = guarded(BT_CELL);
    for (size_t c = 0; c < BT_STRIP; c++)
        multiplier[c] = ldexpf(ties ? 1 : (float)random_in(-9999, 9999) / 5100, -random_in(1, ties ? 3 : 24));
    q.multiplier = multiplier,
    q.residual_scale = ties ? 0.5f : ldexpf((float)random_in(1, 9999), -random_in(0, 16));
    if (random_in(0, 1)) q.low = (uint8_t)random_in(0, 255), q.high = (uint8_t)random_in(q.low, 255);
    if (random_in(0, 1)) q.table = guarded(256);
    size_t bytes;
    if (random_in(0, 1)) q.residual = random_pixels(&q, &bytes);
    q.out = random_pixels(&q, &bytes);

    uint8_t *expected = copy_of(q.out.data, bytes);
    for (size_t y = 0; y < q.rows; y++)
        for (size_t x = 0; x < q.width; x++)
            for (size_t c = 0; c < q.channels; c++) {
                float value = (float)q.sums[(y * q.sums_line + x) * BT_STRIP + c] * multiplier[c];
                if (q.residual.data) {
                    int32_t stored = q.residual.data[y * q.residual.line + x * q.residual.pitch + c];
                    value += (float)(stored - q.residual_zero_point) * q.residual_scale;
                }
                uint8_t byte = (uint8_t)fmin(fmax(rint(value) + q.zero_point, q.low), q.high);
                expected[y * q.out.line + x * q.out.pitch + c] = q.table ? q.table[byte] : byte;
            }
    set->requantize(&q);
    SAME(q.out.data, expected, bytes);
}

void test_rescale(const bt_kernels *set) {
    bt_rescale_args a = {.cells = size_in(1, 9), .integer = random_in(0, 1), .residual = random_in(0, 1)};
    size_t count = a.cells * BT_STRIP;
    a.sums = a.integer ? (void *)random_int32s(count) : random_floats(count);
    a.multiplier = random_floats(BT_STRIP), a.offset = random_floats(BT_STRIP),
    a.values = random_floats(count);
    a.low = random_in(0, 1) ? -INFINITY : (float)random_in(-1, 0), a.high = random_in(0, 1) ? INFINITY : 6;
    a.residual_scale = extreme_float();
    float *expected = copy_of(a.values, 4 * count);
    for (size_t i = 0; i < count; i++) {
        float x = a.integer ? (float)((const int32_t *)a.sums)[i] : ((const float *)a.sums)[i];
        x = x * a.multiplier[i % BT_STRIP] + a.offset[i % BT_STRIP];
        if (a.residual) x += a.values[i] * a.residual_scale;
        expected[i] = x < a.low ? a.low : x > a.high ? a.high : x;
    }
    set->rescale(&a);
    CHECK(same_floats(a.values, expected, count));
}

void test_widen(const bt_kernels *set) {
    size_t n = size_in(1, 140);
    uint8_t *x = random_bytes(n);
    int16_t *out = guarded(2 * n);
    set->widen(x, out, n);
    for (size_t i = 0; i < n; i++) CHECK(out[i] == x[i]);
}

void test_interleave(const bt_kernels *set) {
    size_t n = size_in(1, 140), plane = n + size_in(0, 9);
    uint8_t *x = random_bytes(2 * plane + n), *out = guarded(3 * n);
    set->interleave(x, plane, out, n);
    for (size_t i = 0; i < 3 * n; i++) CHECK(out[i] == x[i % 3 * plane + i / 3]);
}

void test_lookup(const bt_kernels *set) {
    size_t n = size_in(1, 200);
    uint8_t *x = random_bytes(n), *before = copy_of(x, n), *table = guarded(256);
    uint8_t *out = random_in(0, 1) ? x : guarded(n);
    set->lookup(x, table, out, n);
    for (size_t i = 0; i < n; i++) CHECK(out[i] == table[before[i]]);
}

void test_max_u8(const bt_kernels *set) {
    size_t n = size_in(1, 140), rows = size_in(0, 8), pitch = n + size_in(0, 3);
    uint8_t *x = random_bytes(rows ? span(rows, pitch, n) : 0), *out = guarded(n);
    set->max_u8(x, rows, pitch, out, n);
    for (size_t i = 0; i < n; i++) {
        uint8_t most = 0;
        for (size_t r = 0; r < rows; r++) most = x[r * pitch + i] > most ? x[r * pitch + i] : most;
        CHECK(out[i] == most);
    }
}

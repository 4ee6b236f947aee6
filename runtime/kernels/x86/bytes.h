/* The kernels that make or move bytes.
 *
 * Include first: vector256.h or vector512.h, and epilogue.h. */
#include "../portable/rows.h"
#include "../portable/axes.h"
#include "activation.h"
#include "transposed.h"
#include "words.h"

static void requantize(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    lookup_table table;
    prepared_epilogue by = prepare_epilogue(f, &table);
    epilogue_stored(true, &by, sums, width, 0, pixels);

    size_t whole = f->channels / WHOLE_CHANNELS * WHOLE_CHANNELS;
    for (size_t x = 0; whole < f->channels && x < pixels; x++) { /* the ragged end, through whole vectors */
        bt_epilogue end = bt_epilogue_from(*f, x, whole, 1);
        char out[LANES], residual[LANES] = {0};
        by.f = end;
        by.f.out = out;
        by.f.channels = LANES;
        if (end.residual) by.f.residual = memcpy(residual, end.residual, end.channels);
        epilogue_stored(true, &by, sums + x * width + whole, width, 0, 1);
        memcpy(end.out, out, end.channels);
    }
}

static void lookup(const uint8_t *x, const uint8_t table[256], uint8_t *out, size_t n) {
    size_t i = 0;
    if (n >= 64) {
        lookup_table prepared;
        prepare_table(table, &prepared);
        for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) put(out + i, look_up(&prepared, get(x + i)));
    }
    for (; i < n; i++) out[i] = table[x[i]];
}

/* Too low a value converts to the lowest integer, which saturates as it should. */
BT_INLINE floats steps_of(const float *x, float scale) {
    return at_most(unless_nan((floats)get(x) / scale, 0), splat(256));
}

/* Quantized models store bytes and int16. The other types are left to portable/convert.h. */
static void store_integers(const bt_block *block, const float *values, size_t pitch) {
    bt_block b = *block;
    if (b.step == 1 && b.pitch == (ptrdiff_t)b.width && pitch == b.width) {
        b.width *= b.rows;
        b.rows = 1;
    }
    if ((b.dtype != BT_UINT8 && b.dtype != BT_INT16) || b.step != 1 || b.width < WHOLE_CHANNELS) {
        store(block, values, pitch);
        return;
    }
    if (b.dtype == BT_INT16) {
        store_rows(true, b, values, pitch);
        return;
    }
    if (b.width < VECTOR_BYTES) {
        store_rows(false, b, values, pitch);
        return;
    }
    for (size_t r = 0; r < b.rows; r++)
        for (size_t next = 0; next < b.width; next += VECTOR_BYTES) {
            size_t i = bt_min(next, b.width - VECTOR_BYTES);
            floats four[4];
            UNROLLED for (size_t k = 0; k < 4; k++) {
                const float *x = values + r * pitch + i + k * LANES;
                _mm_prefetch((const char *)((uintptr_t)x + 4096),
                             _MM_HINT_T1); /* CPUs stop at a page's end */
                four[k] = steps_of(x, b.scale);
            }
            put((uint8_t *)b.data + (ptrdiff_t)r * b.pitch + i, pack(four, true, b.zero_point));
        }
}

#define BYTE_KERNELS                                                                                         \
    .requantize = requantize, .requantize_activated = requantize_activated, .lookup = lookup,                \
    .activate = activate_sums, .requantize_words = requantize_words, .load = load_either_way,                \
    .store = store_integers, BT_ROW_KERNELS, BT_TOKEN_KERNELS, BT_AXIS_KERNELS

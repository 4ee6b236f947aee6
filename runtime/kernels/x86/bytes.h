/* The kernels that make or move bytes.
 *
 * Include first: vector256.h or vector512.h, and epilogue.h. */
#include "../portable/rows.h"
#include "values.h"
#include "tokens.h"
#include "transposed.h"
#include "words.h"

/* For a vector of channels or more, where the set needs that. The last overlaps the one before. */
static void requantize_vectors(const bt_epilogue *f, bt_epilogue_types types, const void *sums, size_t width,
                               size_t pixels) {
    (void)types;
    lookup_table table;
    prepared_epilogue by = prepare_epilogue(f, &table);
    epilogue_stored(true, &by, sums, width, 0, pixels);
    if (f->channels % WHOLE_CHANNELS == 0) return;
    by.f = bt_epilogue_from(*f, 0, f->channels - LANES, 1);
    epilogue_stored(true, &by, (const int32_t *)sums + f->channels - LANES, width, 0, pixels);
}

static void requantize(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    if (f->channels >= WHOLE_CHANNELS)
        requantize_vectors(f, plain_types, sums, width, pixels);
    else
        by_vectors(requantize_vectors, f, plain_types, sums, width, pixels);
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
    .lanes = &lane_kernels, .load = load_either_way, .store = store_integers, BT_ROW_KERNELS,                \
    X86_TOKEN_KERNELS

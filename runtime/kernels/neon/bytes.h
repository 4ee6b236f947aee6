/* The kernels that make or move bytes. */
#include "epilogue.h"

BT_INLINE void requantize_tile(size_t rows, size_t vectors, const bt_epilogue *f, const int32_t *sums,
                               size_t width, size_t pixel, size_t channel) {
    vec x[MAX_SUMS];
    EACH (i, rows * vectors) x[i] = get(sums + (pixel + i / vectors) * width + channel + 4 * (i % vectors));
    epilogue_bytes(rows, vectors, x, f, pixel, channel);
}

BT_INLINE void requantize_columns(size_t vectors, const bt_epilogue *f, const int32_t *sums, size_t width,
                                  size_t pixels, size_t channel) {
    size_t x = 0;
    for (; x + MAX_ROWS <= pixels; x += MAX_ROWS)
        requantize_tile(MAX_ROWS, vectors, f, sums, width, x, channel);
    for (; x < pixels; x++) requantize_tile(1, vectors, f, sums, width, x, channel);
}

static void requantize(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    size_t c = 0;
    for (; c + 16 <= f->channels; c += 16) requantize_columns(4, f, sums, width, pixels, c);
    for (; c + 8 <= f->channels; c += 8) requantize_columns(2, f, sums, width, pixels, c);
    for (size_t x = 0; c < f->channels && x < pixels; x++) { /* the ragged end, through a whole half */
        bt_epilogue end = bt_epilogue_from(*f, x, c, 1);
        char bytes[8], residual[8] = {0}, *out = end.out;
        end.out = bytes;
        if (end.residual) end.residual = memcpy(residual, end.residual, end.channels);
        requantize_tile(1, 2, &end, sums + x * width + c, 0, 0, 0);
        memcpy(out, bytes, end.channels);
    }
}

static void lookup(const uint8_t *x, const uint8_t table[256], uint8_t *out, size_t n) {
    size_t at = 0;
    for (; at + 64 <= n; at += 64) {
        vec bytes[4];
        EACH (i, 4) bytes[i] = get(x + at + 16 * i);
        look_up(4, bytes, 1, table);
        EACH (i, 4) put(out + at + 16 * i, bytes[i]);
    }
    for (; at < n; at++) out[at] = table[x[at]];
}

BT_INLINE void center_some(size_t vectors, const uint8_t *in, int8_t *out, vec top_bits) {
    vec x[8];
    EACH (v, vectors) x[v] = get(in + 16 * v);
    EACH (v, vectors) UPDATE1("eor %0.16b, %0.16b, %1.16b", x[v], top_bits);
    EACH (v, vectors) put(out + 16 * v, x[v]);
}

static void center(const uint8_t *x, int8_t *out, size_t n) {
    vec top_bits = (vec)vdupq_n_u8(128);
    size_t at = 0;
    for (; at + 128 <= n; at += 128) center_some(8, x + at, out + at, top_bits);
    for (; at + 32 <= n; at += 32) center_some(2, x + at, out + at, top_bits);
    for (; at < n && n >= 16; at += 16)
        center_some(1, x + bt_min(at, n - 16), out + bt_min(at, n - 16), top_bits);
    for (; at < n; at++) out[at] = (int8_t)(x[at] - 128);
}

/* Up to four vectors of channels at a time. The last may overlap those before them. */
BT_INLINE void max_of(size_t vectors, size_t columns, bt_max_args m) {
    for (size_t x = 0; x < m.pixels; x++, m.in += m.step, m.out += m.out_pitch)
        for (size_t next = 0; next < m.channels; next += 16 * vectors) {
            size_t first = bt_min(next, m.channels - 16 * vectors);
            vec most[4] = {0}, taps[4];
            for (size_t i = 0; i < m.rows; i++)
                for (size_t j = 0; j < columns; j++) {
                    EACH (v, vectors) taps[v] = get(m.in + i * m.line + j * m.pitch + first + 16 * v);
                    EACH (v, vectors) most[v] = (vec)vmaxq_u8((uint8x16_t)most[v], (uint8x16_t)taps[v]);
                }
            EACH (v, vectors) put(m.out + first + 16 * v, most[v]);
        }
}

static void max_u8(const bt_max_args *m) {
    if (m->channels >= 64 && m->columns == 3)
        max_of(4, 3, *m);
    else if (m->channels >= 64)
        max_of(4, m->columns, *m);
    else if (m->channels >= 16)
        max_of(1, m->columns, *m);
    else
        bt_portable.max_u8(m);
}

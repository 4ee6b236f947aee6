/* The epilogue of a tile that is in registers: `rows` pixels of 16 or 8 channels, in 4 or 2 `vectors`.
 * Each stage goes over the whole tile, so that no instruction waits for the one before it.
 *
 * Conversions to and from float run at a quarter of the speed of additions on big cores. Near BT_PIVOT an
 * addition converts, in either direction. */
#ifndef BT_NEON_EPILOGUE_H
#define BT_NEON_EPILOGUE_H

#include "vector.h"

enum { MAX_ROWS = 6, MAX_SUMS = 4 * MAX_ROWS };

/* For x[0], x[step] and so on. tbl reads 64 entries, and gives 0 for an index past them. */
BT_INLINE void look_up(size_t count, vec *x, size_t step, const uint8_t *table) {
    vec index[MAX_ROWS], found[MAX_ROWS], quarter = splat(0x40404040);
    EACH (part, 4) {
        uint8x16x4_t entries = vld1q_u8_x4(table + 64 * part);
        EACH (i, count) {
            if (part == 0) index[i] = x[i * step];
            found[i] = (vec)vqtbl4q_u8(entries, (uint8x16_t)index[i]);
            PIN(found[i]);
        }
        if (part < 3)
            EACH (i, count) SET("sub %0.16b, %1.16b, %2.16b", index[i], index[i], quarter);
        EACH (i, count) x[i * step] = part ? x[i * step] | found[i] : found[i];
    }
}

BT_INLINE void scale_sums(size_t rows, size_t vectors, vec *x, const float *multiplier) {
    vec by[4];
    EACH (v, vectors) by[v] = get(multiplier + 4 * v);
    EACH (i, rows * vectors) FMUL(x[i], by[i % vectors]);
}

BT_INLINE void add_scaled(size_t vectors, vec *x, vec *terms, vec scale) {
    EACH (v, vectors) FMUL(terms[v], scale);
    EACH (v, vectors) FADD(x[v], terms[v]);
}

BT_INLINE void add_residual(size_t rows, size_t vectors, vec *x, const bt_epilogue *f, const char *residual) {
    vec pivot = splat(BT_PIVOT), zero = splat(BT_PIVOT + f->residual_zero_point);
    vec scale = splat_from(&f->residual_scale);
    EACH (r, rows) {
        vec terms[4], words[2];
        half bytes[2];
        EACH (i, vectors / 2) bytes[i] = get_half(residual + r * f->residual_pitch + 8 * i);
        EACH (i, vectors / 2) SET("uxtl %0.8h, %1.8b", words[i], bytes[i], bytes[i]);
        EACH (i, vectors / 2) {
            SET("uaddw %0.4s, %1.4s, %2.4h", terms[2 * i], pivot, words[i]);
            SET("uaddw2 %0.4s, %1.4s, %2.8h", terms[2 * i + 1], pivot, words[i]);
        }
        EACH (v, vectors) FSUB(terms[v], zero);
        add_scaled(vectors, x + r * vectors, terms, scale);
    }
}

/* Floats to the nearest int16, saturated. Each even vector then holds its neighbour's too. */
BT_INLINE void round_values(size_t count, vec *x) {
    EACH (i, count) UPDATE0("fcvtns %0.4s, %0.4s", x[i]);
    EACH (i, count / 2) UPDATE0("sqxtn %0.4h, %0.4s", x[2 * i]);
    EACH (i, count / 2) UPDATE1("sqxtn2 %0.8h, %1.4s", x[2 * i], x[2 * i + 1]);
}

/* The same for floats that need no saturation. */
BT_INLINE void round_small_values(size_t count, vec *x, vec pivot) {
    EACH (i, count) FADD(x[i], pivot);
    EACH (i, count / 2) UPDATE1("uzp1 %0.8h, %0.8h, %1.8h", x[2 * i], x[2 * i + 1]);
}

BT_INLINE void add_words(size_t count, vec *x, vec words) {
    EACH (i, count / 2) UPDATE1("sqadd %0.8h, %0.8h, %1.8h", x[2 * i], words);
}

/* From there to bytes, in each row's first vector. */
BT_INLINE void narrow(size_t rows, size_t vectors, vec *x) {
    EACH (r, rows) UPDATE0("sqxtun %0.8b, %0.8h", x[r * vectors]);
    if (vectors == 4)
        EACH (r, rows) UPDATE1("sqxtun2 %0.16b, %1.8h", x[4 * r], x[4 * r + 2]);
}

/* From sums near BT_RELU_PIVOT, whose values are small, to bytes. Eight channels are narrowed, which only one
 * pipeline can do, while the next eight are scaled. */
BT_INLINE void relu_bytes(size_t rows, size_t vectors, vec *x, const float *multiplier, const float *offset) {
    enum { AHEAD = 3 };
    vec pivot = splat(BT_PIVOT);
    EACH (v, vectors) {
        vec by = get(multiplier + 4 * v), values[MAX_ROWS];
        EACH (r, bt_min(AHEAD, rows)) values[r] = get(offset + 4 * v);
        EACH (r, rows) {
            UPDATE2("fmla %0.4s, %1.4s, %2.4s", values[r], x[r * vectors + v], by);
            if (r + AHEAD < rows) values[r + AHEAD] = get(offset + 4 * v);
            if (v == 2) UPDATE0("sqxtun %0.8b, %0.8h", x[r * vectors]);
        }
        EACH (r, rows) SET("fadd %0.4s, %1.4s, %2.4s", x[r * vectors + v], values[r], pivot);
        if (v % 2)
            EACH (r, rows) UPDATE1("uzp1 %0.8h, %0.8h, %1.8h", x[r * vectors + v - 1], x[r * vectors + v]);
    }
    EACH (r, rows) {
        if (vectors == 2) UPDATE0("sqxtun %0.8b, %0.8h", x[2 * r]);
        if (vectors == 4) UPDATE1("sqxtun2 %0.16b, %1.8h", x[4 * r], x[4 * r + 2]);
    }
}

BT_INLINE void any_bytes(size_t rows, size_t vectors, vec *x, const bt_epilogue *f, size_t pixel,
                         size_t channel) {
    size_t count = rows * vectors;
    vec pivot = splat(BT_PIVOT);
    if (f->pivot)
        EACH (i, count) FSUB(x[i], pivot);
    else
        EACH (i, count) UPDATE0("scvtf %0.4s, %0.4s", x[i]);
    scale_sums(rows, vectors, x, f->multiplier + channel);
    if (f->residual) {
        add_residual(rows, vectors, x, f, f->residual + pixel * f->residual_pitch + channel);
        pivot = splat(BT_PIVOT);
    }
    if (f->small)
        round_small_values(count, x, pivot);
    else
        round_values(count, x);
    if (f->zero_point) add_words(count, x, splat(f->zero_point * 0x10001));
    narrow(rows, vectors, x);
}

BT_INLINE void epilogue_bytes(size_t rows, size_t vectors, vec *x, const bt_epilogue *f, size_t pixel,
                              size_t channel) {
    if (f->pivot == BT_RELU_PIVOT)
        relu_bytes(rows, vectors, x, f->multiplier + channel, f->offset + channel);
    else
        any_bytes(rows, vectors, x, f, pixel, channel);
    if (f->low_byte > 0 || f->high_byte < 255) {
        vec low = splat((int32_t)(f->low_byte * 0x01010101u)),
            high = splat((int32_t)(f->high_byte * 0x01010101u));
        EACH (r, rows) UPDATE1("umax %0.16b, %0.16b, %1.16b", x[r * vectors], low);
        EACH (r, rows) UPDATE1("umin %0.16b, %0.16b, %1.16b", x[r * vectors], high);
    }
    if (f->table) look_up(rows, x, vectors, f->table);
    size_t pitch = f->pitch;
    char *out = f->out + pixel * pitch + channel;
    EACH (r, rows) {
        if (vectors == 4) put(out + r * pitch, x[4 * r]);
        if (vectors == 2) put_half(out + r * pitch, x[2 * r]);
    }
}

/* Not fmax and fmin, which tell -0 from +0. */
BT_INLINE void clamp_floats(size_t count, vec *x, vec low, vec high) {
    vec beyond[4];
    EACH (i, count) SET("fcmgt %0.4s, %1.4s, %2.4s", beyond[i], low, x[i]);
    EACH (i, count) UPDATE2("bit %0.16b, %1.16b, %2.16b", x[i], low, beyond[i]);
    EACH (i, count) SET("fcmgt %0.4s, %1.4s, %2.4s", beyond[i], x[i], high);
    EACH (i, count) UPDATE2("bit %0.16b, %1.16b, %2.16b", x[i], high, beyond[i]);
}

BT_INLINE void put_floats(size_t count, float *out, vec *x, vec nan) {
    vec number[4];
    EACH (i, count) SET("fcmeq %0.4s, %1.4s, %2.4s", number[i], x[i], x[i]);
    EACH (i, count) UPDATE2("bif %0.16b, %1.16b, %2.16b", x[i], nan, number[i]);
    EACH (i, count) put(out + 4 * i, x[i]);
}

BT_INLINE void epilogue_floats(size_t rows, size_t vectors, vec *x, const bt_epilogue *f, size_t pixel,
                               size_t channel) {
    vec terms[4];
    scale_sums(rows, vectors, x, f->multiplier + channel);
    EACH (v, vectors) terms[v] = get(f->offset + channel + 4 * v);
    EACH (i, rows * vectors) FADD(x[i], terms[i % vectors]);
    if (f->residual) {
        vec scale = splat_from(&f->residual_scale);
        EACH (r, rows) {
            const float *residual = (const float *)(f->residual + (pixel + r) * f->residual_pitch) + channel;
            EACH (v, vectors) terms[v] = get(residual + 4 * v);
            add_scaled(vectors, x + r * vectors, terms, scale);
        }
    }
    if (f->low > -INFINITY || f->high < INFINITY) {
        vec low = splat_from(&f->low), high = splat_from(&f->high);
        EACH (r, rows) clamp_floats(vectors, x + r * vectors, low, high);
    }
    vec nan = splat(0x7FC00000);
    size_t pitch = f->pitch;
    char *out = f->out + pixel * pitch;
    EACH (r, rows) put_floats(vectors, (float *)(out + r * pitch) + channel, x + r * vectors, nan);
}

/* Ends a tile: in the outputs if there is an epilogue, and otherwise as sums that are `width` apart. */
BT_INLINE void end_tile(bool integer, size_t rows, size_t vectors, vec *x, const bt_epilogue *f,
                        int32_t *sums, size_t width, size_t pixel, size_t channel) {
    if (!f)
        EACH (i, rows * vectors)
            put(sums + (pixel + i / vectors) * width + channel + 4 * (i % vectors), x[i]);
    else if (integer)
        epilogue_bytes(rows, vectors, x, f, pixel, channel);
    else
        epilogue_floats(rows, vectors, x, f, pixel, channel);
}

#endif

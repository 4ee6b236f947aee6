/* The epilogue of a tile that is in registers: `rows` pixels of `vectors` vectors each.
 *
 * Include first: vector256.h or vector512.h. */
enum { MAX_SUMS = 28 };

typedef enum { PIVOTED, BARE, RESIDUAL } style;

/* A bt_epilogue, with what a kernel works out from it once. */
typedef struct {
    bt_epilogue f;
    bool alters; /* the bytes that packing gives, by a tighter clamp or a table */
    const lookup_table *table;
} prepared_epilogue;

BT_INLINE prepared_epilogue prepare_epilogue(const bt_epilogue *f, lookup_table *table) {
    if (f->table) prepare_table(f->table, table);
    return (prepared_epilogue){.f = *f,
                               .alters = f->low_byte > 0 || f->high_byte < 255 || f->table,
                               .table = f->table ? table : NULL};
}

/* The channels in the tile's vector v. Only the last vector can be short. */
BT_INLINE size_t channels_in(size_t v, size_t vectors, size_t channels) {
    return v + 1 < vectors || WHOLE_CHANNELS > 1 ? LANES : channels - v * LANES;
}

BT_INLINE vec pack(const floats x[4], bool shifts, int32_t zero_point) {
    vec halves[2];
    UNROLLED for (size_t i = 0; i < 2; i++) {
        halves[i] = pack_words(rounded(x[2 * i]), rounded(x[2 * i + 1]));
        if (shifts) halves[i] = add_words_saturating(halves[i], splat16((int16_t)zero_point));
    }
    return pack_bytes(halves[0], halves[1]);
}

/* The values of one pixel's vector v before rounding. */
BT_INLINE floats scaled(style how, vec sum, const bt_epilogue *f, size_t channel, const char *residual,
                        size_t count) {
    vec multiplier = get(f->multiplier + channel);
    if (how == PIVOTED) return (floats)add_product(get(f->offset + channel), sum, multiplier);
    floats value = to_floats(sum) * (floats)multiplier;
    if (how == BARE) return value;
    integers steps = (integers)bytes_to_int32(residual + channel, count) - f->residual_zero_point;
    return value + to_floats((vec)steps) * f->residual_scale;
}

/* Each vector of bytes takes as many whole pixels as it can. */
BT_INLINE void pack_tile(style how, size_t rows, size_t vectors, const vec *sums, const bt_epilogue *f,
                         size_t pixel, size_t channel, size_t channels, size_t count, vec *bytes) {
    size_t together = 4 / vectors;
    UNROLLED for (size_t i = 0; i < bt_divide_up(rows, together); i++) {
        floats four[4];
        UNROLLED for (size_t k = 0; k < 4; k++) {
            size_t at =
                       bt_min(i * together * vectors + bt_min(k, together * vectors - 1), rows * vectors - 1),
                   v = at % vectors;
            const char *residual =
                how == RESIDUAL ? f->residual + (pixel + bt_min(at / vectors, count - 1)) * f->residual_pitch
                                : NULL;
            four[k] =
                scaled(how, sums[at], f, channel + v * LANES, residual, channels_in(v, vectors, channels));
        }
        bytes[i] = pack(four, how != PIVOTED, f->zero_point);
        PIN(bytes[i]);
    }
}

BT_INLINE void put_rows(size_t rows, size_t together, const vec *bytes, char *out, size_t pitch,
                        size_t channels, size_t count) {
    UNROLLED for (size_t r = 0; r < rows; r++, out += pitch) {
        if (r < count) put_part(out, bytes[r / together], together, r % together, channels);
    }
}

/* Only the first `count` rows are real. */
BT_INLINE void epilogue_bytes(bool residuals, size_t rows, size_t vectors, vec *sums,
                              const prepared_epilogue *by, size_t pixel, size_t channel, size_t channels,
                              size_t count) {
    const bt_epilogue *f = &by->f;
    size_t together = 4 / vectors, packs = bt_divide_up(rows, together);
    vec bytes[MAX_SUMS];
    if (f->pivot)
        pack_tile(PIVOTED, rows, vectors, sums, f, pixel, channel, channels, count, bytes);
    else if (residuals && f->residual)
        pack_tile(RESIDUAL, rows, vectors, sums, f, pixel, channel, channels, count, bytes);
    else
        pack_tile(BARE, rows, vectors, sums, f, pixel, channel, channels, count, bytes);
    if (by->alters) {
        UNROLLED for (size_t i = 0; i < packs; i++) bytes[i] =
            min_bytes(max_bytes(bytes[i], splat8(f->low_byte)), splat8(f->high_byte));
        if (by->table) {
            UNROLLED for (size_t i = 0; i < packs; i++) bytes[i] = look_up(by->table, bytes[i]);
        }
    }
    char *out = f->out + pixel * f->pitch + channel;
    size_t pitch = f->pitch, whole = vectors * LANES;
    if (together > 1 && rows % together == 0 && count >= rows && pitch == whole && channels == whole) {
        UNROLLED for (size_t i = 0; i < packs; i++) put(out + i * VECTOR_BYTES, bytes[i]);
    } else if (WHOLE_CHANNELS > 1 || channels == whole) {
        put_rows(rows, together, bytes, out, pitch, whole, count);
    } else {
        put_rows(rows, together, bytes, out, pitch, channels, count);
    }
}

BT_INLINE void epilogue_floats(bool residuals, size_t rows, size_t vectors, vec *sums, const bt_epilogue *f,
                               size_t pixel, size_t channel, size_t channels, size_t count) {
    UNROLLED for (size_t r = 0; r < rows; r++) {
        if (r >= count) break;
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            size_t c = channel + v * LANES, bytes = 4 * channels_in(v, vectors, channels);
            floats x =
                (floats)sums[r * vectors + v] * (floats)get(f->multiplier + c) + (floats)get(f->offset + c);
            if (residuals && f->residual)
                x += (floats)get_some(f->residual + (pixel + r) * f->residual_pitch + 4 * c, bytes) *
                     f->residual_scale;
            x = at_most(at_least(x, splat(f->low)), splat(f->high));
            put_some(f->out + (pixel + r) * f->pitch + 4 * c, (vec)unless_nan(x, 0x7FC00000), bytes);
        }
    }
}

/* Ends a tile: in the outputs if there is an epilogue, and otherwise as sums that are `width` apart. */
BT_INLINE void end_tile(bool integer, bool residuals, size_t rows, size_t vectors, vec *sums,
                        const prepared_epilogue *by, void *raw, size_t width, size_t pixel, size_t channel,
                        size_t count) {
    if (!by) {
        UNROLLED for (size_t i = 0; i < rows * vectors; i++) {
            if (i / vectors < count)
                put((int32_t *)raw + (pixel + i / vectors) * width + channel + i % vectors * LANES, sums[i]);
        }
        return;
    }
    size_t channels = bt_min(by->f.channels - channel, vectors * LANES);
    if (integer)
        epilogue_bytes(residuals, rows, vectors, sums, by, pixel, channel, channels, count);
    else
        epilogue_floats(residuals, rows, vectors, sums, &by->f, pixel, channel, channels, count);
}

/* ---- The same for sums that are in memory, as [pixel][width] ---- */

BT_INLINE void epilogue_columns(bool integer, size_t vectors, const prepared_epilogue *by,
                                const int32_t *sums, size_t width, size_t first, size_t pixels,
                                size_t channel) {
    size_t rows = 4 / vectors;
    for (size_t x = 0; x < pixels; x += rows) {
        vec tile[4];
        size_t count = rows == 1 ? 1 : pixels - x;
        UNROLLED for (size_t i = 0; i < 4; i++) tile[i] =
            get(sums + (x + bt_min(i / vectors, count - 1)) * width + channel + i % vectors * LANES);
        end_tile(integer, true, rows, vectors, tile, by, NULL, 0, first + x, channel, count);
    }
}

/* The same for bytes with no residual, clamp or table, which need no branch. Returns the pixels done. */
BT_INLINE size_t plain_columns(style how, size_t vectors, const bt_epilogue *f, const int32_t *sums,
                               size_t width, char *out, size_t pixels, size_t channel) {
    size_t rows = 4 / vectors, x = 0;
    vec multipliers[4], offsets[4];
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        multipliers[v] = get(f->multiplier + channel + v * LANES);
        if (how == PIVOTED) offsets[v] = get(f->offset + channel + v * LANES);
    }
    const bt_epilogue held = {.multiplier = (float *)multipliers, .offset = (float *)offsets};
    for (; x + rows <= pixels; x += rows, sums += rows * width, out += rows * f->pitch) {
        floats four[4];
        UNROLLED for (size_t i = 0; i < 4; i++) four[i] =
            scaled(how, get(sums + i / vectors * width + channel + i % vectors * LANES), &held,
                   i % vectors * LANES, NULL, 0);
        vec bytes = pack(four, how != PIVOTED, f->zero_point);
        put_rows(rows, rows, &bytes, out + channel, f->pitch, vectors * LANES, rows);
    }
    return x;
}

BT_INLINE void byte_columns(size_t vectors, const prepared_epilogue *by, const int32_t *sums, size_t width,
                            size_t first, size_t pixels, size_t channel) {
    const bt_epilogue *f = &by->f;
    char *out = f->out + first * f->pitch;
    size_t done = 0;
    if (!by->alters && !f->residual && channel + vectors * LANES <= f->channels)
        done = f->pivot ? plain_columns(PIVOTED, vectors, f, sums, width, out, pixels, channel)
                        : plain_columns(BARE, vectors, f, sums, width, out, pixels, channel);
    epilogue_columns(true, vectors, by, sums + done * width, width, first + done, pixels - done, channel);
}

/* For the pixels from `first` on, and whole vectors of channels where the set needs that. */
BT_NOINLINE void epilogue_stored(bool integer, const prepared_epilogue *given, const int32_t *sums,
                                 size_t width, size_t first, size_t pixels) {
    const prepared_epilogue by = *given;
    size_t c = 0, whole = by.f.channels / WHOLE_CHANNELS * WHOLE_CHANNELS;
    for (; integer && c + 3 * LANES < whole; c += 4 * LANES)
        byte_columns(4, &by, sums, width, first, pixels, c);
    for (; integer && c + LANES < whole; c += 2 * LANES) byte_columns(2, &by, sums, width, first, pixels, c);
    for (; integer && c < whole; c += LANES) byte_columns(1, &by, sums, width, first, pixels, c);
    for (; c < whole; c += LANES) epilogue_columns(false, 1, &by, sums, width, first, pixels, c);
}

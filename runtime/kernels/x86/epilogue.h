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

/* Clamps `count` vectors of bytes, looks them up, and stores each as so many rows. */
BT_NOINLINE void put_altered(prepared_epilogue by, const vec *bytes, size_t count, size_t rows, char *out) {
    vec low = splat8(by.f.low_byte), high = splat8(by.f.high_byte);
    for (size_t k = 0; k < count; k++, out += rows * by.f.pitch) {
        vec x = min_bytes(max_bytes(bytes[k], low), high);
        if (by.table) x = look_up(by.table, x);
        if (rows == 1) put_rows(1, 1, &x, out, by.f.pitch, VECTOR_BYTES, 1);
        if (rows == 2) put_rows(2, 2, &x, out, by.f.pitch, VECTOR_BYTES / 2, 2);
        if (rows == 4) put_rows(4, 4, &x, out, by.f.pitch, VECTOR_BYTES / 4, 4);
    }
}

/* The same for whole vectors of bytes, with the constants in registers. Returns the pixels done. What a table
 * alters goes through a buffer, since its long chain of steps would wait for the one before it. */
BT_INLINE size_t plain_columns(style how, size_t vectors, const prepared_epilogue *by, const int32_t *sums,
                               size_t width, size_t first, size_t pixels, size_t channel) {
    enum { RUN = 32 };
    const bt_epilogue *f = &by->f;
    size_t rows = 4 / vectors, done = 0;
    vec multipliers[4], offsets[4], buffer[RUN];
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        multipliers[v] = get(f->multiplier + channel + v * LANES);
        if (how == PIVOTED) offsets[v] = get(f->offset + channel + v * LANES);
    }
    const bt_epilogue held = {.multiplier = (float *)multipliers,
                              .offset = (float *)offsets,
                              .residual_scale = f->residual_scale,
                              .residual_zero_point = f->residual_zero_point};
    for (size_t count; (count = bt_min((pixels - done) / rows, by->alters ? RUN : SIZE_MAX));) {
        char *out = f->out + (first + done) * f->pitch + channel, *to = by->alters ? (char *)buffer : out;
        size_t pitch = by->alters ? vectors * LANES : f->pitch;
        for (size_t k = 0; k < count; k++, done += rows, sums += rows * width, to += rows * pitch) {
            floats four[4];
            UNROLLED for (size_t i = 0; i < 4; i++) {
                size_t pixel = first + done + i / vectors, c = i % vectors * LANES;
                const char *residual =
                    how == RESIDUAL ? f->residual + pixel * f->residual_pitch + channel : NULL;
                four[i] =
                    scaled(how, get(sums + i / vectors * width + channel + c), &held, c, residual, LANES);
            }
            vec bytes = pack(four, how != PIVOTED, f->zero_point);
            put_rows(rows, rows, &bytes, to, pitch, vectors * LANES, rows);
        }
        if (by->alters) put_altered(*by, buffer, count, rows, out);
    }
    return done;
}

BT_INLINE void byte_columns(size_t vectors, const prepared_epilogue *by, const int32_t *sums, size_t width,
                            size_t first, size_t pixels, size_t channel) {
    const bt_epilogue *f = &by->f;
    size_t done = 0;
    if (channel + vectors * LANES <= f->channels)
        done = f->pivot      ? plain_columns(PIVOTED, vectors, by, sums, width, first, pixels, channel)
               : f->residual ? plain_columns(RESIDUAL, vectors, by, sums, width, first, pixels, channel)
                             : plain_columns(BARE, vectors, by, sums, width, first, pixels, channel);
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

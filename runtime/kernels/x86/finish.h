/* Finishing a tile of sums while it is in registers: `rows` pixels of `vectors` vectors each. */
enum { MAX_SUMS = 28 };

/* A bt_finish, with what a kernel works out from it once. */
typedef struct {
    bt_finish f;
    bool clamps; /* more than packing does */
    const lookup_table *table;
} finisher;

BT_INLINE finisher finisher_of(const bt_finish *f, lookup_table *room) {
    if (f->table) prepare_table(f->table, room);
    return (finisher){
        .f = *f, .clamps = f->low_byte > 0 || f->high_byte < 255, .table = f->table ? room : NULL};
}

/* The channels in the tile's vector v. Only the last vector can be short. */
BT_INLINE size_t channels_in(size_t v, size_t vectors, size_t channels) {
    return v + 1 < vectors || WHOLE_CHANNELS > 1 ? LANES : channels - v * LANES;
}

/* Only the first `count` rows are real. */
BT_INLINE void finish_bytes(size_t rows, size_t vectors, vec *sums, const finisher *by, size_t pixel,
                            size_t channel, size_t channels, size_t count) {
    const bt_finish *f = &by->f;
    floats values[MAX_SUMS];
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        floats multiplier = (floats)get(f->multiplier + channel + v * LANES);
        UNROLLED for (size_t r = 0; r < rows; r++) values[r * vectors + v] =
            to_floats(sums[r * vectors + v]) * multiplier;
    }
    if (f->residual) {
        const char *residual = f->residual + pixel * f->residual_pitch + channel;
        UNROLLED for (size_t r = 0; r < rows; r++) {
            UNROLLED for (size_t v = 0; v < vectors; v++) {
                integers stored =
                    (integers)bytes_to_int32(residual + v * LANES, channels_in(v, vectors, channels));
                values[r * vectors + v] +=
                    to_floats((vec)(stored - f->residual_zero_point)) * f->residual_scale;
                SETTLE(values[r * vectors + v]);
            }
            residual += r + 1 < count ? f->residual_pitch : 0;
        }
    }

    size_t together = 4 / vectors, packs = bt_divide_up(rows, together); /* pixels in a vector of bytes */
    vec bytes[MAX_SUMS], zero_point = splat16((int16_t)f->zero_point);
    UNROLLED for (size_t i = 0; i < packs; i++) {
        size_t first = i * together * vectors, last = bt_min(first + together * vectors, rows * vectors) - 1;
        vec four[4];
        UNROLLED for (size_t k = 0; k < 4; k++) four[k] = rounded(values[bt_min(first + k, last)]);
        bytes[i] = pack(four[0], four[1], four[2], four[3], zero_point);
    }
    if (by->clamps) {
        UNROLLED for (size_t i = 0; i < packs; i++) bytes[i] =
            min_bytes(max_bytes(bytes[i], splat8(f->low_byte)), splat8(f->high_byte));
    }
    if (by->table) {
        UNROLLED for (size_t i = 0; i < packs; i++) bytes[i] = look_up(by->table, bytes[i]);
    }
    char *out = f->out + pixel * f->pitch + channel;
    UNROLLED for (size_t r = 0; r < rows; r++, out += f->pitch) {
        size_t size = WHOLE_CHANNELS > 1 ? vectors * LANES : channels;
        if (r < count) put_part(out, bytes[r / together], together, r % together, size);
    }
}

BT_INLINE void finish_floats(size_t rows, size_t vectors, vec *sums, const bt_finish *f, size_t pixel,
                             size_t channel, size_t channels, size_t count) {
    UNROLLED for (size_t r = 0; r < rows; r++) {
        if (r >= count) break;
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            size_t c = channel + v * LANES, bytes = 4 * channels_in(v, vectors, channels);
            floats x =
                (floats)sums[r * vectors + v] * (floats)get(f->multiplier + c) + (floats)get(f->offset + c);
            if (f->residual)
                x += (floats)get_some(f->residual + (pixel + r) * f->residual_pitch + 4 * c, bytes) *
                     f->residual_scale;
            x = at_most(at_least(x, splat(f->low)), splat(f->high));
            put_some(f->out + (pixel + r) * f->pitch + 4 * c, (vec)unless_nan(x, 0x7FC00000), bytes);
        }
    }
}

/* Ends a tile: in the outputs if there is a finisher, and otherwise as sums that are `width` apart. */
BT_INLINE void end_tile(bool integer, size_t rows, size_t vectors, vec *sums, const finisher *by, void *raw,
                        size_t width, size_t pixel, size_t channel, size_t count) {
    if (!by) {
        UNROLLED for (size_t i = 0; i < rows * vectors; i++) {
            if (i / vectors < count)
                put((int32_t *)raw + (pixel + i / vectors) * width + channel + i % vectors * LANES, sums[i]);
        }
        return;
    }
    size_t channels = bt_min(by->f.channels - channel, vectors * LANES);
    if (integer)
        finish_bytes(rows, vectors, sums, by, pixel, channel, channels, count);
    else
        finish_floats(rows, vectors, sums, &by->f, pixel, channel, channels, count);
}

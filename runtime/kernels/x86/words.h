/* The epilogue of a Conv whose output or residual is int16.
 *
 * Include first: vector256.h or vector512.h, epilogue.h and activation.h. */

static void activate_sums(const bt_activate_args *given) {
    const bt_activate_args a = *given;
    for (size_t c = 0; c < a.width; c += LANES) {
        size_t bytes = 4 * bt_min(LANES, a.width - c);
        floats multiplier = (floats)get_some(a.multiplier + c, bytes);
        floats offset = (floats)get_some(a.offset + c, bytes);
        for (size_t x = 0; x < a.pixels; x += 4) {
            float *at[4];
            floats four[4];
            EACH_OF_FOUR {
                at[i] = (float *)a.sums + bt_min(x + i, a.pixels - 1) * a.width + c;
                vec sum = bytes == VECTOR_BYTES ? get(at[i]) : get_some(at[i], bytes);
                four[i] = (a.integer ? to_floats(sum) : (floats)sum) * multiplier + offset;
            }
            activate_four(a.activation, four);
            EACH_OF_FOUR bytes == VECTOR_BYTES ? put(at[i], (vec)four[i])
                                               : put_some(at[i], (vec)four[i], bytes);
        }
    }
}

/* As activate_tiles. Only a set with masks has rows shorter than a vector. */
BT_INLINE void words_of_tiles(bt_activation kind, const bt_epilogue f, const int32_t *sums, size_t width,
                              size_t pixels) {
    float least = (float)(INT16_MIN - f.zero_point), most = (float)(INT16_MAX - f.zero_point);
    floats low = splat(clamp(f.low, least, most)), high = splat(clamp(f.high, least, most));
    size_t count = WHOLE_CHANNELS > 1 ? LANES : bt_min(f.channels, LANES);
    for (size_t channel = 0; channel < f.channels; channel += LANES) {
        size_t c = bt_min(channel, f.channels - count);
        floats multiplier = (floats)get_some(f.multiplier + c, 4 * count);
        floats gain = kind ? (floats)get_some(f.gain + c, 4 * count) : splat(1);
        for (size_t pixel = 0; pixel < pixels; pixel += 4) {
            size_t x = bt_min(pixel, pixels - 4);
            floats four[4];
            EACH_OF_FOUR four[i] = to_floats(get_some(sums + (x + i) * width + c, 4 * count)) * multiplier;
            if (kind) activate_four(kind, four);
            EACH_OF_FOUR four[i] = at_most(at_least(four[i] * gain, low), high);
            UNROLLED for (size_t pair = 0; pair < 4; pair += 2) {
                vec both =
                    words_in_order(pack_words((vec)((integers)rounded(four[pair]) + f.zero_point),
                                              (vec)((integers)rounded(four[pair + 1]) + f.zero_point)));
                put_rows(2, 2, &both, f.out + (x + pair) * f.pitch + 2 * c, f.pitch, 2 * count, 2);
            }
        }
    }
}

static void requantize_words(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    if (f->activation == BT_SILU)
        words_of_tiles(BT_SILU, *f, sums, width, pixels);
    else if (f->activation == BT_HARD_SWISH)
        words_of_tiles(BT_HARD_SWISH, *f, sums, width, pixels);
    else
        words_of_tiles(BT_NO_ACTIVATION, *f, sums, width, pixels);
}

/* Up to a vector of floats, as int16 or as bytes. */
BT_INLINE void store_some(bool wide, const bt_block *b, const float *values, ptrdiff_t at, size_t count) {
    floats low = splat((float)((wide ? INT16_MIN : 0) - b->zero_point));
    floats high = splat((float)((wide ? INT16_MAX : UINT8_MAX) - b->zero_point));
    floats x = (floats)get_some(values, 4 * count);
    if (b->scale != 1) x /= b->scale;
    vec steps = (vec)((integers)rounded(at_most(at_least(unless_nan(x, 0), low), high)) + b->zero_point);
    vec packed = pack_words(steps, steps);
    if (wide)
        put_part((int16_t *)b->data + at, words_in_order(packed), 2, 0, 2 * count);
    else
        put_part((uint8_t *)b->data + at, pack_bytes(packed, packed), 4, 0, count);
}

/* A row's last vector overlaps the one before. Only a set with masks takes rows shorter than one. */
BT_INLINE void store_rows(bool wide, const bt_block b, const float *values, size_t pitch) {
    for (size_t r = 0; r < b.rows; r++) {
        ptrdiff_t row = (ptrdiff_t)r * b.pitch;
        if (WHOLE_CHANNELS == 1 && b.width < LANES) {
            store_some(wide, &b, values + r * pitch, row, b.width);
            continue;
        }
        for (size_t next = 0; next < b.width; next += LANES) {
            size_t i = bt_min(next, b.width - LANES);
            store_some(wide, &b, values + r * pitch + i, row + (ptrdiff_t)i, LANES);
        }
    }
}

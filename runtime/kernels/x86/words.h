/* The stages that finish a Conv whose output or residual is int16. */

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

/* Up to a vector of floats, as int16 or as bytes. */
BT_INLINE void store_some(bool wide, const bt_block *b, const float *values, ptrdiff_t at, size_t count) {
    floats low = splat((float)((wide ? INT16_MIN : 0) - b->zero_point));
    floats high = splat((float)((wide ? INT16_MAX : UINT8_MAX) - b->zero_point));
    floats x = (floats)get_some(values, 4 * count);
    if (b->scale != 1) x /= b->scale;
    vec steps = (vec)((integers)rounded(at_most(at_least(unless_nan(x, 0), low), high)) + b->zero_point);
    vec packed = pack_words(steps, steps);
    if (wide)
        put_part((int16_t *)b->data + at, first_words(packed), 2, 0, 2 * count);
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

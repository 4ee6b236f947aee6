/* Storing rows of int16, and short rows of bytes.
 *
 * Include first: vector256.h or vector512.h. */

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

/* Sums and maxima of windows, which stay in registers. See kernels.h. */

/* How a term joins a total. Bytes with a scale of 1 add up as integers, since no float sum would round. */
typedef enum { ADDED, COUNTED, GREATEST } totalling;

/* For `vectors` vectors from channel c on. Only the lanes from `fresh` on are new. */
BT_INLINE void sum_columns(bt_dtype dtype, totalling how, size_t vectors, const bt_sum_args *a, size_t c,
                           size_t fresh) {
    ptrdiff_t element = (ptrdiff_t)bt_bytes_of(dtype);
    for (size_t x = 0; x < a->pixels; x++) {
        float *out = a->totals + x * a->channels + c;
        floats totals[4];
        UNROLLED for (size_t v = 0; v < vectors; v++) totals[v] =
            how == COUNTED ? every(0) : read_floats(out + v * LANES);
        for (ptrdiff_t i = 0; i < (ptrdiff_t)a->rows; i++)
            for (ptrdiff_t j = 0; j < (ptrdiff_t)a->columns; j++) {
                ptrdiff_t at = (ptrdiff_t)x * a->step + i * a->line + j * a->pitch + (ptrdiff_t)c;
                UNROLLED for (size_t v = 0; v < vectors; v++) {
                    floats steps =
                        steps_at(dtype, a->in + (at + (ptrdiff_t)v * LANES) * element, a->zero_point);
                    if (how == COUNTED)
                        totals[v] =
                            (floats)((integers)totals[v] + widen_bytes(a->in + at + (ptrdiff_t)v * LANES));
                    else if (how == GREATEST)
                        totals[v] = chosen(totals[v] < steps, steps, totals[v]);
                    else
                        totals[v] += dtype == BT_FLOAT32 ? steps : steps * a->scale;
                }
            }
        UNROLLED for (size_t v = 0; v < vectors; v++) {
            if (how == COUNTED)
                totals[v] = converted((integers)totals[v] - a->zero_point * (int32_t)(a->rows * a->columns));
            static const int32_t lanes[BT_MAX_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
            integers old = (integers)read_floats(lanes) < (int32_t)fresh - (int32_t)v * LANES;
            write_floats(out + v * LANES, chosen(old, read_floats(out + v * LANES), totals[v]));
        }
    }
}

/* Four sums take no longer than one, which waits for each addition. So the last four overlap if they can. */
BT_INLINE void sum_as(bt_dtype dtype, totalling how, bt_sum_args a) {
    bool four = a.channels >= 4 * LANES;
    for (size_t next = 0, count = four ? 4 * LANES : LANES; next < a.channels; next += count) {
        size_t c = bt_min(next, a.channels - count);
        if (four)
            sum_columns(dtype, how, 4, &a, c, next - c);
        else
            sum_columns(dtype, how, 1, &a, c, next - c);
    }
}

static void sum_windows(const bt_sum_args *a) {
    bool whole = a->scale == 1 && (uint64_t)a->rows * a->columns <= 1 << 16;
    if (a->dtype == BT_UINT8 && whole) sum_as(BT_UINT8, COUNTED, *a);
    if (a->dtype == BT_UINT8 && !whole) sum_as(BT_UINT8, ADDED, *a);
    if (a->dtype == BT_INT16) sum_as(BT_INT16, ADDED, *a);
    if (a->dtype == BT_FLOAT32 && !a->greatest) sum_as(BT_FLOAT32, ADDED, *a);
    if (a->greatest) sum_as(BT_FLOAT32, GREATEST, *a);
}

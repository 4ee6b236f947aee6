/* Loading floats whose columns are contiguous, eight by eight.
 *
 * Include first: intrinsics.h. */

BT_INLINE void turn_square(const float *in, ptrdiff_t step, float *out, size_t pitch) {
    UNROLLED for (ptrdiff_t half = 0; half < 8; half += 4) {
        __m256 x[4];
        UNROLLED for (ptrdiff_t i = 0; i < 4; i++) x[i] =
            _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(in + i * step + half)),
                                 _mm_loadu_ps(in + (i + 4) * step + half), 1);
        __m256 a = _mm256_unpacklo_ps(x[0], x[1]), b = _mm256_unpackhi_ps(x[0], x[1]);
        __m256 c = _mm256_unpacklo_ps(x[2], x[3]), d = _mm256_unpackhi_ps(x[2], x[3]);
        x[0] = _mm256_shuffle_ps(a, c, 0x44);
        x[1] = _mm256_shuffle_ps(a, c, 0xEE);
        x[2] = _mm256_shuffle_ps(b, d, 0x44);
        x[3] = _mm256_shuffle_ps(b, d, 0xEE);
        UNROLLED for (size_t i = 0; i < 4; i++, out += pitch) _mm256_storeu_ps(out, x[i]);
    }
}

/* The last square of a side overlaps the one before. */
static void load_either_way(const bt_block *block, float *values, size_t pitch) {
    const bt_block b = *block;
    if (b.dtype != BT_FLOAT32 || b.pitch != 1 || b.step == 0 || b.rows < 8 || b.width < 8) {
        load(block, values, pitch);
        return;
    }
    for (size_t column = 0; column < b.width; column += 8)
        for (size_t row = 0; row < b.rows; row += 8) {
            size_t i = bt_min(column, b.width - 8), r = bt_min(row, b.rows - 8);
            turn_square((const float *)b.data + (ptrdiff_t)i * b.step + r, b.step, values + r * pitch + i,
                        pitch);
        }
}

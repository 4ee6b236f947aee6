/* From sums to bytes, and through a table. */
#include "vector.h"

/* vpshufb reads 16 entries, and gives zero for an index with its top bit set. So each half of the table
 * is a running XOR of eight rows, of which an index takes those up to its own. */
typedef struct {
    __m256i rows[16];
} split_table;

BT_INLINE void split(const uint8_t *table, split_table *out) {
    for (size_t i = 0; i < 16; i++) {
        __m128i row = get_bytes(table + 16 * i, 16);
        out->rows[i] = _mm256_broadcastsi128_si256(
            i % 8 ? _mm_xor_si128(row, get_bytes(table + 16 * (i - 1), 16)) : row);
    }
}

BT_INLINE __m256i look_up(const split_table *table, __m256i x) {
    __m256i index = _mm256_and_si256(x, _mm256_set1_epi8(0x7F));
    __m256i low = _mm256_setzero_si256(), high = low;
    UNROLLED for (size_t i = 0; i < 8; i++) {
        low = _mm256_xor_si256(low, _mm256_shuffle_epi8(table->rows[i], index));
        high = _mm256_xor_si256(high, _mm256_shuffle_epi8(table->rows[8 + i], index));
        index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        SETTLE(low);
        SETTLE(high);
        SETTLE(index);
    }
    return _mm256_blendv_epi8(low, high, x);
}

static void lookup(const uint8_t *x, const uint8_t table[256], uint8_t *out, size_t n) {
    size_t i = 0;
    if (n >= 64) {
        split_table rows;
        split(table, &rows);
        for (; i + 32 <= n; i += 32) put(out + i, look_up(&rows, get(x + i)));
    }
    for (; i < n; i++) out[i] = table[x[i]];
}

/* One cell, rounded, as int16 in the order of vpackssdw. */
BT_INLINE __m256i round_cell(const bt_requantize_args *q, const __m256 multiplier[2], const int32_t *sums,
                             bool has_residual, const uint8_t *residual, size_t channels) {
    __m256i rounded[2];
    UNROLLED for (size_t h = 0; h < 2; h++) {
        __m256 x = _mm256_mul_ps(_mm256_cvtepi32_ps(get(sums + 8 * h)), multiplier[h]);
        if (has_residual) {
            __m128i bytes = channels == 16 ? get_bytes(residual + 8 * h, 8) : get_bytes(residual, channels);
            __m256i wide = _mm256_cvtepu8_epi32(h && channels != 16 ? _mm_srli_si128(bytes, 8) : bytes);
            __m256 steps =
                _mm256_cvtepi32_ps(_mm256_sub_epi32(wide, _mm256_set1_epi32(q->residual_zero_point)));
            x = _mm256_add_ps(x, _mm256_mul_ps(steps, _mm256_set1_ps(q->residual_scale)));
        }
        rounded[h] = _mm256_cvtps_epi32(x);
    }
    return _mm256_adds_epi16(_mm256_packs_epi32(rounded[0], rounded[1]),
                             _mm256_set1_epi16((int16_t)q->zero_point));
}

/* One pixel, and the one `next` (1 or 0) after it. */
BT_INLINE void requantize_two(const bt_requantize_args *q, const __m256 multiplier[2], bool has_residual,
                              const split_table *table, size_t channels, const int32_t *sums,
                              const uint8_t *residual, uint8_t *out, size_t next) {
    __m256i a = round_cell(q, multiplier, sums, has_residual, residual, channels);
    __m256i b = round_cell(q, multiplier, sums + next * BT_STRIP, has_residual,
                           has_residual ? residual + next * q->residual.pitch : NULL, channels);
    __m256i bytes = _mm256_max_epu8(_mm256_packus_epi16(a, b), _mm256_set1_epi8((char)q->low));
    bytes = _mm256_min_epu8(bytes, _mm256_set1_epi8((char)q->high));
    if (table) bytes = look_up(table, bytes);
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    put_bytes(out, _mm256_castsi256_si128(bytes), channels);
    if (next) put_bytes(out + q->out.pitch, _mm256_extracti128_si256(bytes, 1), channels);
}

BT_INLINE void requantize_as(bt_requantize_args q, bool has_residual, const split_table *table,
                             size_t channels) {
    const __m256 multiplier[2] = {_mm256_loadu_ps(q.multiplier), _mm256_loadu_ps(q.multiplier + 8)};
    for (size_t y = 0; y < q.rows; y++) {
        const int32_t *sums = q.sums + y * q.sums_line * BT_STRIP;
        size_t out = y * q.out.line, residual = y * q.residual.line;
        for (size_t left = q.width / 2; left;
             left--, sums += 2 * BT_STRIP, out += 2 * q.out.pitch, residual += 2 * q.residual.pitch)
            requantize_two(&q, multiplier, has_residual, table, channels, sums,
                           has_residual ? q.residual.data + residual : NULL, q.out.data + out, 1);
        if (q.width % 2)
            requantize_two(&q, multiplier, has_residual, table, channels, sums,
                           has_residual ? q.residual.data + residual : NULL, q.out.data + out, 0);
    }
}

BT_INLINE void requantize_channels(const bt_requantize_args *q, const split_table *table, size_t channels) {
    if (q->residual.data)
        requantize_as(*q, true, table, channels);
    else if (table)
        requantize_as(*q, false, table, channels);
    else
        requantize_as(*q, false, NULL, channels);
}

static void requantize(const bt_requantize_args *q) {
    split_table rows, *table = q->table ? &rows : NULL;
    if (table) split(q->table, table);
    if (q->channels == 16)
        requantize_channels(q, table, 16);
    else if (q->channels == 8)
        requantize_channels(q, table, 8);
    else
        requantize_channels(q, table, q->channels);
}

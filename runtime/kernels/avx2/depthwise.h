/* Depthwise convolution. Pairing neighbouring pixels lets one vpmaddwd do two taps. */
#include "vector.h"

BT_INLINE void pair_pixels(const uint8_t *first, const uint8_t *second, size_t channels, int16_t *out) {
    const __m256i widen = _mm256_setr_epi8(0, -1, 1, -1, 2, -1, 3, -1, 4, -1, 5, -1, 6, -1, 7, -1, 8, -1, 9,
                                           -1, 10, -1, 11, -1, 12, -1, 13, -1, 14, -1, 15, -1);
    __m256i a = _mm256_broadcastsi128_si256(get_bytes(first, channels));
    __m256i b = _mm256_broadcastsi128_si256(get_bytes(second, channels));
    put(out, _mm256_shuffle_epi8(_mm256_unpacklo_epi8(a, b), widen));
    put(out + BT_STRIP, _mm256_shuffle_epi8(_mm256_unpackhi_epi8(a, b), widen));
}

/* Down each column, where only the first and last few cells can be padding. */
BT_INLINE void pair_channels(bt_pair_args p, size_t channels) {
    uint8_t padding[BT_STRIP];
    memset(padding, p.padding, sizeof padding);
    size_t above = p.top >= 0                ? 0
                   : (size_t)-p.top < p.rows ? (size_t)-p.top
                                             : p.rows,
           top = (size_t)p.top + above;
    size_t inside = top >= p.height ? 0 : p.height - top < p.rows - above ? p.height - top : p.rows - above;
    size_t line = p.width * p.pitch, cells = 2 * BT_STRIP * p.cells;
    for (size_t r = 0; r < p.rows; r++) {
        if (r == above) r += inside;
        for (size_t j = 0; r < p.rows && j < 2 * p.cells; j++)
            put(p.pairs + r * cells + j * BT_STRIP, _mm256_set1_epi16((int16_t)p.padding));
    }
    for (size_t j = 0, x = (size_t)p.left; inside && j < p.cells; j++, x += p.step) {
        const uint8_t *row = (const uint8_t *)p.image + top * line;
        int16_t *out = p.pairs + above * cells + 2 * BT_STRIP * j;
        bool has_first = x < p.width, has_second = x + p.gap < p.width;
        const uint8_t *first = has_first ? row + x * p.pitch : padding,
                      *second = has_second ? row + (x + p.gap) * p.pitch : padding;
        for (size_t r = 0; r < inside; r++)
            pair_pixels(first + r * line * has_first, second + r * line * has_second, channels,
                        out + r * cells);
    }
}

static void pair_u8(const bt_pair_args *p) {
    if (p->channels == 16)
        pair_channels(*p, 16);
    else if (p->channels == 8)
        pair_channels(*p, 8);
    else
        pair_channels(*p, p->channels);
}

BT_INLINE __m256i add_tap(bool integer, __m256i sum, __m256i x, __m256i weights) {
    return integer ? add_pairs(sum, x, weights) : add_product(sum, x, weights);
}

/* For a kernel of a constant size, whose weights stay in registers: for a whole cell if they fit. */
BT_INLINE void depthwise_small(bool integer, size_t kernel_rows, size_t kernel_cells, size_t j_step,
                               bt_depthwise_args d) {
    size_t taps = kernel_rows * kernel_cells, halves = taps <= 6 ? 2 : 1;
    for (size_t first = 0; first < BT_CELL; first += 32 * halves) {
        __m256i weights[15];
        UNROLLED for (size_t t = 0; t < taps * halves; t++) weights[t] =
            get((const char *)d.weights + t / halves * BT_CELL + t % halves * 32 + first);
        for (size_t y = 0; y < d.rows; y++) {
            char *out = (char *)d.sums + y * d.sums_line * BT_CELL + first;
            const char *cells = (const char *)d.cells + y * d.y_step * BT_CELL + first;
            for (size_t left = d.width; left;
                 left--, out += d.sums_step * BT_CELL, cells += d.x_step * BT_CELL)
                UNROLLED for (size_t h = 0; h < halves; h++) {
                    __m256i sum = get((const char *)d.start + first + 32 * h);
                    UNROLLED for (size_t t = 0; t < taps; t++) {
                        size_t at = t / kernel_cells * d.i_step + t % kernel_cells * j_step;
                        sum = add_tap(integer, sum, get(cells + at * BT_CELL + 32 * h),
                                      weights[t * halves + h]);
                    }
                    put(out + 32 * h, sum);
                }
        }
    }
}

BT_INLINE void depthwise_any(bool integer, bt_depthwise_args d) {
    for (size_t y = 0; y < d.rows; y++)
        for (size_t x = 0; x < d.width; x++) {
            char *out = (char *)d.sums + (y * d.sums_line + x * d.sums_step) * BT_CELL;
            const char *weights = d.weights;
            __m256i low = get(d.start), high = get((const char *)d.start + 32);
            for (size_t i = 0; i < d.kernel_rows; i++) {
                size_t at = y * d.y_step + x * d.x_step + i * d.i_step;
                for (size_t j = 0; j < d.kernel_cells; j++, at += d.j_step, weights += BT_CELL) {
                    const char *cell = (const char *)d.cells + at * BT_CELL;
                    low = add_tap(integer, low, get(cell), get(weights));
                    high = add_tap(integer, high, get(cell + 32), get(weights + 32));
                }
            }
            put(out, low), put(out + 32, high);
        }
}

static void depthwise_i16(const bt_depthwise_args *d) {
    bool five = d->kernel_rows == 5 && d->kernel_cells == 3;
    bool three = d->kernel_rows == 3 && d->kernel_cells == 2;
    if (three && d->j_step == 1)
        depthwise_small(true, 3, 2, 1, *d);
    else if (three)
        depthwise_small(true, 3, 2, d->j_step, *d);
    else if (five && d->j_step == 1)
        depthwise_small(true, 5, 3, 1, *d);
    else
        depthwise_any(true, *d);
}

static void depthwise_f32(const bt_depthwise_args *d) {
    if (d->kernel_rows == 3 && d->kernel_cells == 3 && d->j_step == 1)
        depthwise_small(false, 3, 3, 1, *d);
    else
        depthwise_any(false, *d);
}

/* The products for the DSP extension, which holds two int16 in a register: the Cortex-M4, M7 and M33. */
#include "micro.h"

#define MICRO_NAME "dsp"

/* Volatile keeps these in the order written, which is the one that fits the registers. */
#define DSP_WIDEN(instruction, rotation, out, word)                                                          \
    __asm__ volatile(instruction " %0, %1" rotation : "=r"(out) : "r"(word))
#define DSP_ADD(instruction, sum, a, b)                                                                      \
    __asm__ volatile(instruction " %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b))

/* Of a word's four bytes. */
typedef struct {
    uint32_t even, odd;
} dsp_halves;

BT_INLINE dsp_halves dsp_split(bool is_signed, const void *bytes) {
    uint32_t word;
    dsp_halves h;
    __builtin_memcpy(&word, bytes, sizeof word);
    if (is_signed) {
        DSP_WIDEN("sxtb16", "", h.even, word);
        DSP_WIDEN("sxtb16", ", ror #8", h.odd, word);
    } else {
        DSP_WIDEN("uxtb16", "", h.even, word);
        DSP_WIDEN("uxtb16", ", ror #8", h.odd, word);
    }
    return h;
}

BT_INLINE uint32_t dsp_dot(uint32_t sum, dsp_halves a, dsp_halves b) {
    DSP_ADD("smlad", sum, a.even, b.even);
    DSP_ADD("smlad", sum, a.odd, b.odd);
    return sum;
}

/* One row or two, by two channels at a time. */
BT_INLINE void dsp_rows(bool two, const micro_pass *p, size_t r) {
    size_t width = p->width, stride = width * MICRO_STEP;
    const uint32_t *start = p->start + r * p->start_pitch;
    uint32_t *sums = p->sums + r * width;
    for (size_t c = 0; c < width; c += 2, start += 2, sums += 2) {
        const char *x = p->data + p->rows[r], *y = p->data + p->rows[r + two];
        const char *end = x + p->steps * MICRO_STEP;
        const int8_t *w = p->weights + c * MICRO_STEP;
        uint32_t x0 = start[0], x1 = start[1];
        uint32_t y0 = start[two * p->start_pitch], y1 = start[two * p->start_pitch + 1];
        do {
            UNROLLED for (size_t k = 0; k < MICRO_STEP; k += 4) {
                dsp_halves w0 = dsp_split(true, w + k), w1 = dsp_split(true, w + MICRO_STEP + k);
                dsp_halves in = dsp_split(true, x + k);
                x0 = dsp_dot(x0, in, w0);
                x1 = dsp_dot(x1, in, w1);
                if (!two) continue;
                in = dsp_split(true, y + k);
                y0 = dsp_dot(y0, in, w0);
                y1 = dsp_dot(y1, in, w1);
            }
            x += MICRO_STEP;
            y += MICRO_STEP;
            w += stride;
        } while (x != end);
        sums[0] = x0;
        sums[1] = x1;
        if (!two) continue;
        sums[width] = y0;
        sums[width + 1] = y1;
    }
}

BT_APART void dsp_two_rows(const micro_pass *p, size_t r) { dsp_rows(true, p, r); }

static void multiply_pass(const micro_pass *p) {
    size_t r = 0;
    for (; r + 1 < p->row_count; r += 2) dsp_two_rows(p, r);
    if (r < p->row_count) dsp_rows(false, p, r);
}

/* Four channels of one output pixel, whose window starts `at` bytes into the planes. */
BT_INLINE void dsp_window(bool three, const bt_depthwise_args *d, size_t at, size_t c, uint32_t *out) {
    const uint32_t *start = (const uint32_t *)d->start + c;
    uint32_t s0 = start[0], s1 = start[1], s2 = start[2], s3 = start[3];
    const int8_t *w = (const int8_t *)d->weights + c;
    size_t step = d->dilation * d->channels, pitch = d->weights_pitch;
    const char *const *plane = d->planes, *const *end = plane + d->plane_count;
    do {
        const char *x = *plane + at;
        for (size_t j = three ? 1 : d->columns; j; j--)
            UNROLLED for (size_t k = 0; k < (three ? 3u : 1u); k++, x += step, w += pitch) {
                dsp_halves in = dsp_split(false, x), weight = dsp_split(true, w);
                DSP_ADD("smlabb", s0, in.even, weight.even);
                DSP_ADD("smlabb", s1, in.odd, weight.odd);
                DSP_ADD("smlatt", s2, in.even, weight.even);
                DSP_ADD("smlatt", s3, in.odd, weight.odd);
            }
    } while (++plane != end);
    out[0] = s0;
    out[1] = s1;
    out[2] = s2;
    out[3] = s3;
}

static void depthwise_u8(const bt_depthwise_args *d) {
    size_t width = bt_round_up(d->channels, MICRO_LANES), step = d->stride * d->channels;
    uint32_t *out = d->sums;
    for (size_t x = 0; x < d->pixels; x++)
        for (size_t c = 0; c < width; c += 4, out += 4)
            if (d->columns == 3)
                dsp_window(true, d, x * step + c, c, out);
            else
                dsp_window(false, d, x * step + c, c, out);
}

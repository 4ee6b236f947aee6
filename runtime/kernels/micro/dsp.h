/* The products for the DSP extension, which holds two int16 in a register: the Cortex-M4, M7 and M33. The
 * inner loops are assembly, because they need nearly every register and compilers spill them. */
#include "micro.h"

#define MICRO_NAME "dsp"

enum { DSP_STEPS = 4 }; /* that are widened at a time, on the stack */

/* Four terms of two rows, as pairs of int16. */
typedef struct {
    uint32_t even[2], odd[2];
} dsp_terms;

// clang-format off

BT_INLINE void dsp_widen(const char *x, const char *y, dsp_terms *out, const dsp_terms *end) {
    uint32_t a, b, c, d;
    __asm__ volatile(
        "1: ldr %[a], [%[x]], #4\n"
        "   ldr %[b], [%[y]], #4\n"
        "   sxtb16 %[c], %[a]\n"
        "   sxtb16 %[d], %[b]\n"
        "   strd %[c], %[d], [%[out]], #8\n"
        "   sxtb16 %[a], %[a], ror #8\n"
        "   sxtb16 %[b], %[b], ror #8\n"
        "   strd %[a], %[b], [%[out]], #8\n"
        "   cmp %[out], %[end]\n"
        "   bne 1b"
        : [a] "=&r"(a), [b] "=&r"(b), [c] "=&r"(c), [d] "=&r"(d), [x] "+&r"(x), [y] "+&r"(y), [out] "+&r"(out)
        : [end] "r"(end)
        : "cc", "memory");
}

/* The even terms or the odd ones of four, for two channels. ROWS is one of the next two macros. */
#define DSP_ONE_ROW(first, second) first
#define DSP_TWO_ROWS(first, second) first second
#define DSP_HALF(ROWS, rotation)                                                                             \
    "ldrd %[x], %[y], [%[in]], #8\n"                                                                         \
    "sxtb16 %[t], %[w0]" rotation "\n"                                                                       \
    ROWS("smlad %[x0], %[x], %[t], %[x0]\n", "smlad %[y0], %[y], %[t], %[y0]\n")                             \
    "sxtb16 %[t], %[w1]" rotation "\n"                                                                       \
    ROWS("smlad %[x1], %[x], %[t], %[x1]\n", "smlad %[y1], %[y], %[t], %[y1]\n")
#define DSP_TERMS(ROWS, at)                                                                                  \
    "ldr %[w0], [%[w], #" at "]\n"                                                                           \
    "ldr %[w1], [%[w], #16 + " at "]\n"                                                                      \
    DSP_HALF(ROWS, "") DSP_HALF(ROWS, ", ror #8")
#define DSP_STEP(ROWS)                                                                                       \
    __asm__ volatile(                                                                                        \
        DSP_TERMS(ROWS, "0") DSP_TERMS(ROWS, "4") DSP_TERMS(ROWS, "8") DSP_TERMS(ROWS, "12")                 \
        : [x0] "+&r"(x0), [x1] "+&r"(x1), [y0] "+&r"(y0), [y1] "+&r"(y1), [in] "+&r"(in),                    \
          [x] "=&r"(x), [y] "=&r"(y), [w0] "=&r"(w0), [w1] "=&r"(w1), [t] "=&r"(t)                           \
        : [w] "r"(w)                                                                                         \
        : "memory")

/* Two channels at a time. For one row alone, both pitches are 0. */
BT_NOINLINE void dsp_channels(const dsp_terms *terms, const dsp_terms *end, const int8_t *weights, size_t width,
                           const uint32_t *start, size_t start_pitch, uint32_t *sums, size_t pitch) {
    size_t stride = width * MICRO_STEP;
    const uint32_t *last = sums + width;
    do {
        const dsp_terms *in = terms;
        const int8_t *w = weights;
        uint32_t x0 = start[0], x1 = start[1], x, y, w0, w1, t;
        uint32_t y0 = start[start_pitch], y1 = start[start_pitch + 1];
        if (pitch)
            do DSP_STEP(DSP_TWO_ROWS); while (w += stride, in != end);
        else
            do DSP_STEP(DSP_ONE_ROW); while (w += stride, in != end);
        sums[pitch] = y0;
        sums[pitch + 1] = y1;
        sums[0] = x0;
        sums[1] = x1;
        weights += 2 * MICRO_STEP;
        start += 2;
    } while ((sums += 2) != last);
}

static void multiply_pass(const micro_pass *p) {
    dsp_terms terms[DSP_STEPS * MICRO_STEP / 4];
    for (size_t r = 0; r < p->row_count; r += 2) {
        size_t two = r + 1 < p->row_count, pitch = p->start_pitch;
        const uint32_t *start = p->start + r * pitch;
        uint32_t *sums = p->sums + r * p->width;
        for (size_t step = 0; step < p->steps; step += DSP_STEPS, start = sums, pitch = p->width) {
            const char *data = p->data + step * MICRO_STEP;
            const dsp_terms *end = terms + bt_min(DSP_STEPS, p->steps - step) * (MICRO_STEP / 4);
            dsp_widen(data + p->rows[r], data + p->rows[r + two], terms, end);
            dsp_channels(terms, end, p->weights + step * p->width * MICRO_STEP, p->width, start, two * pitch,
                         sums, two * p->width);
        }
    }
}

/* One tap of four channels. Reading the weights twice spares a register. */
#define DSP_TAP(x_offset, w_offset)                                                                          \
    "ldr %[a], [%[x]" x_offset "]\n"                                                                         \
    "ldr %[b], [%[w]" w_offset "]\n"                                                                         \
    "uxtb16 %[t], %[a]\n"                                                                                    \
    "sxtb16 %[b], %[b]\n"                                                                                    \
    "smlabb %[s0], %[t], %[b], %[s0]\n"                                                                      \
    "smlatt %[s2], %[t], %[b], %[s2]\n"                                                                      \
    "ldr %[b], [%[w]" w_offset "]\n"                                                                         \
    "uxtb16 %[a], %[a], ror #8\n"                                                                            \
    "sxtb16 %[b], %[b], ror #8\n"                                                                            \
    "smlabb %[s1], %[a], %[b], %[s1]\n"                                                                      \
    "smlatt %[s3], %[a], %[b], %[s3]\n"
#define DSP_TAPS(taps)                                                                                       \
    __asm__ volatile(                                                                                        \
        taps "add %[w], %[pitch]"                                                                            \
        : [s0] "+&r"(s0), [s1] "+&r"(s1), [s2] "+&r"(s2), [s3] "+&r"(s3), [w] "+&r"(w),                      \
          [a] "=&r"(a), [b] "=&r"(b), [t] "=&r"(t)                                                           \
        : [x] "r"(x), [step] "r"(step), [pitch] "r"(pitch)                                                   \
        : "memory")

/* The channels of one output pixel, whose window starts `at` bytes into the planes. */
BT_INLINE void dsp_pixel(bool three, const bt_depthwise_args *d, size_t at, size_t width, uint32_t *out) {
    register size_t step MICRO_IN(r10) = d->dilation * d->channels, pitch MICRO_IN(r12) = d->weights_pitch;
    const uint32_t *start = d->start;
    const char *const *end = d->planes + d->plane_count;
    for (size_t c = 0; c != width; c += 4, start += 4, out += 4) {
        register uint32_t s0 MICRO_IN(r0) = start[0], s1 MICRO_IN(r1) = start[1], s2 MICRO_IN(r2) = start[2];
        register uint32_t s3 MICRO_IN(r3) = start[3], a MICRO_IN(r4), b MICRO_IN(r5), t MICRO_IN(r6);
        register const int8_t *w MICRO_IN(r8) = (const int8_t *)d->weights + c;
        const char *const *plane = d->planes;
        do {
            register const char *x MICRO_IN(lr) = *plane + at + c;
            if (three)
                DSP_TAPS(DSP_TAP("", "") DSP_TAP(", %[step]", ", %[pitch]")
                         "add %[w], %[w], %[pitch], lsl #1\n" DSP_TAP(", %[step], lsl #1", ""));
            for (size_t j = 0; !three && j < d->columns; j++, x += step) DSP_TAPS(DSP_TAP("", ""));
        } while (++plane != end);
        out[0] = s0;
        out[1] = s1;
        out[2] = s2;
        out[3] = s3;
    }
}

// clang-format on

BT_NOINLINE void dsp_pixel_of_three(const bt_depthwise_args *d, size_t at, size_t width, uint32_t *out) {
    dsp_pixel(true, d, at, width, out);
}

static void depthwise_u8(const bt_depthwise_args *d) {
    size_t width = bt_round_up(d->channels, MICRO_LANES), step = d->stride * d->channels;
    for (size_t x = 0; x < d->pixels; x++)
        if (d->columns == 3)
            dsp_pixel_of_three(d, x * step, width, (uint32_t *)d->sums + x * width);
        else
            dsp_pixel(false, d, x * step, width, (uint32_t *)d->sums + x * width);
}

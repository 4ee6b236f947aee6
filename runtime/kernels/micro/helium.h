/* The loops for Helium: the Cortex-M55 and M85. They are assembly, because compilers do not reliably turn
 * intrinsics into low-overhead loops, least of all at -Os. */
#include "micro.h"

#define MICRO_NAME "helium"
#define MICRO_RESCALE rescale_in_lanes
#define MICRO_STORE store_in_lanes

/* Firmware keeps Clang from vectors of floats in every other function. */
#ifdef __clang__
#define HELIUM_FLOATS __attribute__((noinline, target("mve.fp")))
#else
#define HELIUM_FLOATS
#endif

// clang-format off

/* One row by four channels at a time. A sum must lie in an even register. */
static void multiply_pass(const micro_pass *p) {
    size_t width = p->width, skip = p->start_pitch - width;
    const uint32_t *row = p->rows, *last = row + p->row_count;
    register uint32_t s0 MICRO_IN(r0), s1 MICRO_IN(r2), s2 MICRO_IN(r4), s3 MICRO_IN(r6);
    register const uint32_t *start MICRO_IN(r5) = p->start, *sums MICRO_IN(r8) = p->sums;
    register size_t steps MICRO_IN(r10) = p->steps, stride MICRO_IN(r12) = width * MICRO_STEP;
    do {
        const uint32_t *end = sums + width;
        register const void *x MICRO_IN(r1) = p->data + *row, *w MICRO_IN(r3) = p->weights;
        __asm__ volatile(
            "1: ldrd %[s0], %[s1], [%[start]], #8\n"
            "   ldrd %[s2], %[s3], [%[start]], #8\n"
            "   dls lr, %[steps]\n"
            "2: vldrb.8 q0, [%[x]], #16\n"
            "   vldrb.8 q1, [%[w]]\n"
            "   vmladava.s8 %[s0], q0, q1\n"
            "   vldrb.8 q1, [%[w], #16]\n"
            "   vmladava.s8 %[s1], q0, q1\n"
            "   vldrb.8 q1, [%[w], #32]\n"
            "   vmladava.s8 %[s2], q0, q1\n"
            "   vldrb.8 q1, [%[w], #48]\n"
            "   add %[w], %[stride]\n"
            "   vmladava.s8 %[s3], q0, q1\n"
            "   le lr, 2b\n"
            "   strd %[s0], %[s1], [%[sums]], #8\n"
            "   strd %[s2], %[s3], [%[sums]], #8\n"
            "   sub %[x], %[x], %[steps], lsl #4\n"
            "   mls %[w], %[steps], %[stride], %[w]\n"
            "   add %[w], #64\n"
            "   ldr %[s0], %[end]\n"
            "   cmp %[sums], %[s0]\n"
            "   bne 1b"
            : [s0] "=&r"(s0), [s1] "=&r"(s1), [s2] "=&r"(s2), [s3] "=&r"(s3),
              [x] "+&r"(x), [w] "+&r"(w), [start] "+&r"(start), [sums] "+&r"(sums)
            : [steps] "r"(steps), [stride] "r"(stride), [end] "m"(end)
            : "lr", "d0", "d1", "d2", "d3", "cc", "memory");
        start += (ptrdiff_t)skip;
    } while (++row != last);
}

/* Eight channels. A widening multiply takes the even lanes or the odd ones, so the sums are parted likewise. */
#define HELIUM_START(even, odd)                                                                              \
    "vld20.32 {" even ", " odd "}, [%[start]]\n"                                                             \
    "vld21.32 {" even ", " odd "}, [%[start]]!\n"
#define HELIUM_TAP(even, odd, offset)                                                                        \
    "vldrb.u16 q4, [%[x], #" offset "]\n"                                                                    \
    "vldrb.s16 q5, [%[w], #" offset "]\n"                                                                    \
    "vmullb.s16 q6, q4, q5\n"                                                                                \
    "vadd.i32 " even ", " even ", q6\n"                                                                      \
    "vmullt.s16 q6, q4, q5\n"                                                                                \
    "vadd.i32 " odd ", " odd ", q6\n"
#define HELIUM_STORE(even, odd)                                                                              \
    "vst20.32 {" even ", " odd "}, [%[sums]]\n"                                                              \
    "vst21.32 {" even ", " odd "}, [%[sums]]!\n"

/* Here and below, a load that widens or a store that narrows needs its address in a low register. */
#define HELIUM_WINDOW(first, tap, last)                                                                      \
    __asm__ volatile(                                                                                        \
        first                                                                                                \
        "1: ldr %[x], [%[plane]], #4\n"                                                                      \
        "   add %[x], %[at]\n"                                                                               \
        "   dls lr, %[columns]\n"                                                                            \
        "2:" tap                                                                                             \
        "   add %[x], %[step]\n"                                                                             \
        "   add %[w], %[pitch]\n"                                                                            \
        "   le lr, 2b\n"                                                                                     \
        "   ldr %[x], %[end]\n"                                                                              \
        "   cmp %[plane], %[x]\n"                                                                            \
        "   bne 1b\n"                                                                                        \
        last                                                                                                 \
        : [x] "=&r"(x), [w] "+&r"(w), [plane] "+&r"(plane), [start] "+&r"(start), [sums] "+&r"(sums)         \
        : [at] "r"(place), [columns] "r"(columns), [step] "r"(step), [pitch] "r"(pitch), [end] "m"(end)      \
        : "lr", "d0", "d1", "d2", "d3", "d4", "d5", "d6", "d7", "d8", "d9", "d10", "d11", "d12", "d13",      \
          "cc", "memory")

static void depthwise_u8(const bt_depthwise_args *d) {
    size_t channels = d->channels;
    const char *const *end = d->planes + d->plane_count;
    register size_t columns MICRO_IN(r6) = d->columns, step MICRO_IN(r8) = d->dilation * channels;
    register size_t pitch MICRO_IN(r10) = d->weights_pitch;
    register void *sums MICRO_IN(r5) = d->sums;
    for (size_t at = 0, left = d->pixels; left; left--, at += d->stride * channels) {
        register const void *start MICRO_IN(r4) = d->start;
        for (size_t c = 0; c < channels; c += 2 * MICRO_LANES) {
            register const char *x MICRO_IN(r0), *w MICRO_IN(r1) = (const char *)d->weights + c;
            register const void *plane MICRO_IN(r2) = d->planes;
            register size_t place MICRO_IN(r3) = at + c;
            if (channels - c > MICRO_LANES)
                HELIUM_WINDOW(HELIUM_START("q0", "q1") HELIUM_START("q2", "q3"),
                              HELIUM_TAP("q0", "q1", "0") HELIUM_TAP("q2", "q3", "8"),
                              HELIUM_STORE("q0", "q1") HELIUM_STORE("q2", "q3"));
            else
                HELIUM_WINDOW(HELIUM_START("q0", "q1"), HELIUM_TAP("q0", "q1", "0"), HELIUM_STORE("q0", "q1"));
        }
    }
}

static void flip_bytes(const uint8_t *x, uint8_t bits, uint8_t *out, size_t n) {
    __asm__ volatile(
        "   vdup.8 q1, %[bits]\n"
        "   wlstp.8 lr, %[n], 2f\n"
        "1: vldrb.8 q0, [%[x]], #16\n"
        "   veor q0, q0, q1\n"
        "   vstrb.8 q0, [%[out]], #16\n"
        "   letp lr, 1b\n"
        "2:"
        : [x] "+&r"(x), [out] "+&r"(out)
        : [bits] "r"(bits), [n] "r"(n)
        : "lr", "d0", "d1", "d2", "d3", "memory");
}

/* Helium flushes subnormals to zero. Here that changes no byte: such a term is under 2^-95, so alone it
 * rounds to 0, and beside a term that could round otherwise it is lost in the sum. */
#define HELIUM_PRODUCT                                                                                       \
    "1: vldrw.32 q0, [%[sums]], #16\n"                                                                       \
    "   vcvt.f32.s32 q0, q0\n"                                                                               \
    "   vldrw.32 q1, [%[multiplier]], #16\n"                                                                 \
    "   vmul.f32 q0, q0, q1\n"

/* With no residual and nothing below the zero point of 0, as after a ReLU, rounding does the lower clamp. */
static HELIUM_FLOATS void round_positive(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    size_t whole = bt_round_up(f->channels, 4);
    const float *multiplier;
    register char *out MICRO_IN(r0) = f->out;
    __asm__ volatile(
        "   vdup.32 q3, %[high]\n"
        "2: mov %[multiplier], %[multipliers]\n"
        "   dlstp.32 lr, %[n]\n"
        HELIUM_PRODUCT
        "   vcvtn.u32.f32 q0, q0\n"
        "   vmin.u32 q0, q0, q3\n"
        "   vstrb.32 q0, [%[out]], #4\n"
        "   letp lr, 1b\n"
        "   add %[sums], %[sums], %[sums_gap], lsl #2\n"
        "   add %[out], %[out_gap]\n"
        "   subs %[pixels], #1\n"
        "   bne 2b"
        : [sums] "+&r"(sums), [multiplier] "=&r"(multiplier), [out] "+&r"(out), [pixels] "+&r"(pixels)
        : [n] "r"(f->channels), [high] "r"(f->high_byte), [multipliers] "r"(f->multiplier),
          [sums_gap] "r"(width - whole), [out_gap] "r"(f->pitch - whole)
        : "lr", "d0", "d1", "d2", "d3", "d6", "d7", "cc", "memory");
}

#define HELIUM_ROUND(residual)                                                                               \
    __asm__ volatile(                                                                                        \
        "   vdup.32 q3, %[bounds]\n"                                                                         \
        "   vmovlb.u16 q2, q3\n"                                                                             \
        "   vmovlt.u16 q3, q3\n"                                                                             \
        "   dlstp.32 lr, %[n]\n"                                                                             \
        HELIUM_PRODUCT residual                                                                              \
        "   vcvtn.s32.f32 q0, q0\n"                                                                          \
        "   vqadd.s32 q0, q0, %[zero]\n"                                                                     \
        "   vmax.s32 q0, q0, q2\n"                                                                           \
        "   vmin.s32 q0, q0, q3\n"                                                                           \
        "   vstrb.32 q0, [%[out]], #4\n"                                                                     \
        "   letp lr, 1b"                                                                                     \
        : [out] "+&r"(out), [other] "+&r"(other), [sums] "+&r"(in), [multiplier] "+&r"(multiplier)           \
        : [n] "r"(n), [zero] "r"(zero), [bounds] "r"(bounds), [other_zero] "r"(other_zero),                  \
          [scale] "r"(scale)                                                                                 \
        : "lr", "d0", "d1", "d2", "d3", "d4", "d5", "d6", "d7", "memory")

static HELIUM_FLOATS void round_pixels(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    uint32_t scale_bits = bits_of(f->residual_scale);
    if (!f->zero_point && !f->low_byte && !f->residual) {
        round_positive(f, sums, width, pixels);
        return;
    }
    for (size_t x = 0; x < pixels; x++, sums += width) {
        register const char *out MICRO_IN(r0) = f->out + x * f->pitch, *other MICRO_IN(r1) = f->residual;
        register const void *in MICRO_IN(r2) = sums, *multiplier MICRO_IN(r3) = f->multiplier;
        register int32_t zero MICRO_IN(r4) = f->zero_point, other_zero MICRO_IN(r5) = f->residual_zero_point;
        register uint32_t bounds MICRO_IN(r6) = f->low_byte | (uint32_t)f->high_byte << 16;
        register size_t n MICRO_IN(r8) = f->channels, scale MICRO_IN(r10) = scale_bits;
        if (!other) {
            HELIUM_ROUND("");
            continue;
        }
        other += x * f->residual_pitch;
        HELIUM_ROUND("vldrb.u32 q1, [%[other]], #4\n"
                     "vsub.i32 q1, q1, %[other_zero]\n"
                     "vcvt.f32.s32 q1, q1\n"
                     "vmul.f32 q1, q1, %[scale]\n"
                     "vadd.f32 q0, q0, q1\n");
    }
}

/* False if it flushed a subnormal, of which the FPU keeps note. */
static HELIUM_FLOATS bool try_rescale(const bt_rescale_args *a) {
    enum { FLUSHED = 1 << 7 | 1 << 3 }; /* an input, or a result */
    uint32_t flags;
    const void *sums = a->sums;
    const float *multiplier, *offset, *values = a->values;
    size_t pixels = a->pixels;
    __asm__ volatile(
        "   vmrs %[flags], fpscr\n"
        "   bic %[flags], %[flags], %[flushed]\n"
        "   vmsr fpscr, %[flags]\n"
        "   vdup.32 q2, %[low]\n"
        "   vdup.32 q3, %[high]\n"
        "2: mov %[multiplier], %[multipliers]\n"
        "   mov %[offset], %[offsets]\n"
        "   dls lr, %[n]\n"
        HELIUM_PRODUCT
        "   vldrw.32 q1, [%[offset]], #16\n"
        "   vadd.f32 q0, q0, q1\n"
        "   vcmp.f32 gt, q2, q0\n"
        "   vpsel q0, q2, q0\n"
        "   vcmp.f32 gt, q0, q3\n"
        "   vpsel q0, q3, q0\n"
        "   vstrw.32 q0, [%[values]], #16\n"
        "   le lr, 1b\n"
        "   subs %[pixels], #1\n"
        "   bne 2b\n"
        "   vmrs %[flags], fpscr"
        : [flags] "=&r"(flags), [sums] "+&r"(sums), [multiplier] "=&r"(multiplier), [offset] "=&r"(offset),
          [values] "+&r"(values), [pixels] "+&r"(pixels)
        : [n] "r"(a->width / 4), [low] "r"(bits_of(a->low)), [high] "r"(bits_of(a->high)),
          [multipliers] "r"(a->multiplier), [offsets] "r"(a->offset), [flushed] "i"(FLUSHED)
        : "lr", "d0", "d1", "d2", "d3", "d4", "d5", "d6", "d7", "cc", "memory");
    return !(flags & FLUSHED);
}

static void rescale_in_lanes(const bt_rescale_args *a) {
    if (!a->integer || a->residual || !try_rescale(a)) rescale(a);
}

/* A float is NaN if its bits, less the sign, pass those of infinity. */
static void store_in_lanes(const bt_block *b, const float *values, size_t pitch) {
    if (b->dtype != BT_FLOAT32 || b->step != 1) {
        store(b, values, pitch);
        return;
    }
    for (size_t r = 0; r < b->rows; r++) {
        const float *in = values + r * pitch, *out = (float *)b->data + (ptrdiff_t)r * b->pitch;
        __asm__ volatile(
            "   vdup.32 q2, %[nan]\n"
            "   wlstp.32 lr, %[n], 2f\n"
            "1: vldrw.32 q0, [%[in]], #16\n"
            "   vshl.i32 q1, q0, #1\n"
            "   vcmp.u32 hi, q1, %[infinity]\n"
            "   vpsel q0, q2, q0\n"
            "   vstrw.32 q0, [%[out]], #16\n"
            "   letp lr, 1b\n"
            "2:"
            : [in] "+&r"(in), [out] "+&r"(out)
            : [n] "r"(b->width), [nan] "r"(0x7FC00000), [infinity] "r"(0xFF000000)
            : "lr", "d0", "d1", "d2", "d3", "d4", "d5", "memory");
    }
}

// clang-format on

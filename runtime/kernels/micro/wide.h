/* The products of int16 and of floats. Without vectors, what counts is to keep the sums in registers. */
#include "micro.h"

enum { WIDE_LANES = 16, PAIR_LANES = 8 /* as many as the core's own registers hold */ };

BT_INLINE uint32_t add_pair(uint32_t sum, const char *x, const char *w) {
#ifdef MICRO_DSP
    uint32_t a, b;
    __builtin_memcpy(&a, x, sizeof a);
    __builtin_memcpy(&b, w, sizeof b);
    __asm__ volatile("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
#else
    const int16_t *a = (const int16_t *)x, *b = (const int16_t *)w;
    return sum + (uint32_t)(a[0] * b[0]) + (uint32_t)(a[1] * b[1]);
#endif
}

/* Some lanes of one row, over one run. Returns the weights of the next. */
BT_NOINLINE const char *add_pairs(const char *x, const char *end, const char *w, const uint32_t *start,
                                  uint32_t *out) {
    uint32_t sums[PAIR_LANES];
    UNROLLED for (size_t c = 0; c < PAIR_LANES; c++) sums[c] = start[c];
    do {
        UNROLLED for (size_t c = 0; c < PAIR_LANES; c++) sums[c] = add_pair(sums[c], x, w + 4 * c);
        w += 4 * WIDE_LANES;
    } while ((x += 4) != end);
    UNROLLED for (size_t c = 0; c < PAIR_LANES; c++) out[c] = sums[c];
    return w;
}

static void gemm_pairs(const bt_gemm_args *g) {
    for (size_t r = 0; r < g->a.row_count; r++)
        for (size_t c = 0; c < WIDE_LANES; c += PAIR_LANES) {
            const char *w = (const char *)g->weights + 4 * c;
            const uint32_t *start = (const uint32_t *)g->start + r * g->start_pitch + c;
            uint32_t *out = (uint32_t *)g->sums + r * WIDE_LANES + c;
            for (size_t t = 0; t < g->a.run_count; t++, start = out) {
                const char *x = g->a.data + g->a.rows[r] + g->a.runs[t];
                w = add_pairs(x, x + g->a.run_bytes, w, start, out);
            }
        }
}

static void gemm_floats(const bt_gemm_args *g) {
    for (size_t r = 0; r < g->a.row_count; r++) {
        const float *w = g->weights;
        float sums[WIDE_LANES];
        const float *start = (const float *)g->start + r * g->start_pitch;
        UNROLLED for (size_t c = 0; c < WIDE_LANES; c++) sums[c] = start[c];
        for (size_t t = 0; t < g->a.run_count; t++) {
            const float *x = (const float *)(g->a.data + g->a.rows[r] + g->a.runs[t]);
            for (const float *end = x + g->a.run_bytes / sizeof *x; x != end; x++, w += WIDE_LANES) {
                UNROLLED for (size_t c = 0; c < WIDE_LANES; c++) sums[c] = fmaf(*x, w[c], sums[c]);
            }
        }
        UNROLLED for (size_t c = 0; c < WIDE_LANES; c++)((float *)g->sums)[r * WIDE_LANES + c] = sums[c];
    }
}

/* Products and depthwise sums. A lane holds a float or a pair of int16, as in the portable set. */
#include "vector.h"

enum { LANES = 8, CHANNELS = 16, ROWS = 4, MAX_SUMS = 8 };

BT_INLINE floats multiply_add(bool integer, floats sum, floats x, floats w) {
    if (!integer) return fused(x, w, sum);
    return (floats)((words)sum + (words)wasm_i32x4_dot_i16x8((v128_t)x, (v128_t)w));
}

/* Some rows from `first` on, by `vectors` from `channel` on. Engines for x86 have 15 registers to give. */
BT_INLINE void gemm_tile(bool integer, size_t rows, size_t vectors, const bt_gemm_args *g, size_t first,
                         size_t channel) {
    floats sums[MAX_SUMS];
    const float *start = (const float *)g->start + first * g->start_pitch + channel;
    EACH (i, rows * vectors) sums[i] = get(start + i / vectors * g->start_pitch + 4 * (i % vectors));
    const float *weights = (const float *)g->weights + channel;
    for (size_t t = 0; t < g->a.run_count; t++) {
        const char *a[ROWS];
        EACH (r, rows) a[r] = g->a.data + g->a.runs[t] + g->a.rows[first + r];
        for (size_t at = 0; at < g->a.run_bytes; at += 4, weights += g->width) {
            floats w[4];
            EACH (v, vectors) w[v] = get(weights + 4 * v);
            EACH (r, rows) {
                floats x = (floats)wasm_v128_load32_splat(a[r] + at);
                EACH (v, vectors)
                    sums[r * vectors + v] = multiply_add(integer, sums[r * vectors + v], x, w[v]);
            }
        }
    }
    float *out = (float *)g->sums + first * g->width + channel;
    EACH (i, rows * vectors) put(out + i / vectors * g->width + 4 * (i % vectors), sums[i]);
}

BT_INLINE void gemm_panel(bool integer, size_t rows, size_t vectors, bt_gemm_args g) {
    size_t r = 0;
    for (; r + rows <= g.a.row_count; r += rows)
        for (size_t c = 0; c < g.width; c += 4 * vectors) gemm_tile(integer, rows, vectors, &g, r, c);
    for (; r < g.a.row_count; r++)
        for (size_t c = 0; c < g.width; c += 4 * vectors) gemm_tile(integer, 1, vectors, &g, r, c);
}

static void gemm_i16(const bt_gemm_args *g) {
    if (g->width == CHANNELS)
        gemm_panel(true, 2, 4, *g);
    else
        gemm_panel(true, ROWS, 2, *g);
}

static void gemm_f32(const bt_gemm_args *g) { gemm_panel(false, 2, 2, *g); }

BT_INLINE void depthwise_tile(bool integer, size_t pixels, const bt_depthwise_args *d, size_t pixel) {
    size_t width = bt_round_up(d->channels, LANES), step = d->stride * d->channels;
    for (size_t c = 0; c < width; c += LANES) {
        floats sums[MAX_SUMS];
        EACH (i, 2 * pixels) sums[i] = get((const float *)d->start + c + 4 * (i % 2));
        const float *weights = (const float *)d->weights + c;
        for (size_t q = 0; q < d->plane_count; q++) {
            const float *x = (const float *)(const void *)d->planes[q] + pixel * step + c;
            for (size_t j = 0; j < d->columns;
                 j++, weights += d->weights_pitch, x += d->dilation * d->channels)
                EACH (i, 2 * pixels)
                    sums[i] = multiply_add(integer, sums[i], get(x + i / 2 * step + 4 * (i % 2)),
                                           get(weights + 4 * (i % 2)));
        }
        EACH (i, 2 * pixels) put((float *)d->sums + (pixel + i / 2) * width + c + 4 * (i % 2), sums[i]);
    }
}

BT_INLINE void depthwise(bool integer, size_t pixels, bt_depthwise_args d) {
    size_t x = 0;
    for (; x + pixels <= d.pixels; x += pixels) depthwise_tile(integer, pixels, &d, x);
    for (; x < d.pixels; x++) depthwise_tile(integer, 1, &d, x);
}

static void depthwise_i16(const bt_depthwise_args *d) { depthwise(true, 3, *d); }
static void depthwise_f32(const bt_depthwise_args *d) { depthwise(false, 2, *d); }

/* Two rows of bytes to pairs of int16. */
static void stack_u8(const bt_stack_args *args) {
    bt_stack_args s = *args;
    int16_t *out = s.out;
    for (size_t piece = 0; piece < s.pieces; piece++) {
        const uint8_t *rows[2];
        size_t moves[2], i = 0; /* padding stays where it is */
        EACH (r, 2) {
            moves[r] = s.rows[r] != NULL;
            rows[r] = (const uint8_t *)(s.rows[r] ? s.rows[r] + piece * s.pitch : s.padding);
        }
        for (; i + 8 <= s.length; i += 8, out += 16) {
            v128_t a = wasm_u16x8_load8x8(rows[0] + i * moves[0]),
                   b = wasm_u16x8_load8x8(rows[1] + i * moves[1]);
            wasm_v128_store(out, wasm_i16x8_shuffle(a, b, 0, 8, 1, 9, 2, 10, 3, 11));
            wasm_v128_store(out + 8, wasm_i16x8_shuffle(a, b, 4, 12, 5, 13, 6, 14, 7, 15));
        }
        for (; i < s.length; i++)
            EACH (r, 2) *out++ = rows[r][i * moves[r]];
    }
}

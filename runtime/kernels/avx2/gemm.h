/* Matrix products: a few rows by 16 channels in registers, with four ways to multiply. */
#include "vector.h"

typedef enum { QUAD, PAIR, WIDE, FLOAT } method;

/* Four bytes of each row against one cell of weights. */
BT_INLINE void gemm_step(method how, size_t rows, __m256i sums[][2], const char *a, size_t pitch,
                         const char *w) {
    __m256i weights[2] = {get(w), get(w + 32)};
    UNROLLED for (size_t r = 0; r < rows; r++) {
        __m256i x = broadcast32(a + r * pitch);
        UNROLLED for (size_t h = 0; h < 2; h++) {
            if (how == PAIR)
                sums[r][h] = add_pairs(sums[r][h], _mm256_maddubs_epi16(x, weights[h]), _mm256_set1_epi16(1));
            if (how == WIDE) sums[r][h] = add_pairs(sums[r][h], x, weights[h]);
            if (how == FLOAT) sums[r][h] = add_product(sums[r][h], x, weights[h]);
            SETTLE(sums[r][h]);
        }
    }
}

/* Eight bytes against two cells, added in int16 before they are widened. */
BT_INLINE void quad_step(size_t rows, __m256i sums[][2], const char *a, size_t pitch, const char *w) {
    __m256i weights[4] = {get(w), get(w + 32), get(w + 64), get(w + 96)};
    UNROLLED for (size_t i = 0; i < 4; i++) SETTLE(weights[i]);
    UNROLLED for (size_t r = 0; r < rows; r++) {
        __m256i first = broadcast32(a + r * pitch), second = broadcast32(a + r * pitch + 4);
        UNROLLED for (size_t h = 0; h < 2; h++) {
            __m256i quads = _mm256_add_epi16(_mm256_maddubs_epi16(first, weights[h]),
                                             _mm256_maddubs_epi16(second, weights[2 + h]));
            sums[r][h] = add_pairs(sums[r][h], quads, _mm256_set1_epi16(1));
            SETTLE(sums[r][h]);
        }
    }
}

BT_INLINE void gemm_tile(method how, size_t rows, const bt_gemm_args *g, size_t first, size_t bytes,
                         uintptr_t *ahead, size_t pace) {
    const char *a = (const char *)g->a + first * g->pitch, *end = a + bytes, *w = g->weights;
    __m256i sums[6][2];
    UNROLLED for (size_t r = 0; r < rows; r++) {
        const char *start = (const char *)g->start + (first + r) * g->start_step * BT_CELL;
        sums[r][0] = get(start), sums[r][1] = get(start + 32);
    }
    size_t step = how == QUAD ? 8 : 4;
    for (; a < end; a += step, w += step * BT_STRIP, *ahead += pace) {
        _mm_prefetch((const char *)*ahead, _MM_HINT_T1);
        if (how == QUAD)
            quad_step(rows, sums, a, g->pitch, w);
        else
            gemm_step(how, rows, sums, a, g->pitch, w);
    }
    UNROLLED for (size_t r = 0; r < rows; r++) {
        char *out = (char *)g->sums + (first + r) * BT_CELL;
        put(out, sums[r][0]), put(out + 32, sums[r][1]);
    }
}

BT_INLINE void gemm(method how, size_t tile, size_t element, bt_gemm_args g) {
    size_t bytes = g.depth * element, r = 0;
    /* The weights for the next call follow these. Fetch them at a pace that ends with this call. */
    uintptr_t ahead = (uintptr_t)g.weights + bytes * BT_STRIP;
    size_t pace =
        (uint32_t)(how == QUAD ? 2 * BT_CELL : BT_CELL) / (uint32_t)(g.rows / tile + (g.rows < tile)) + 1;
    for (; r + tile <= g.rows; r += tile) gemm_tile(how, tile, &g, r, bytes, &ahead, pace);
    if (tile > 4 && r + 4 <= g.rows) gemm_tile(how, 4, &g, r, bytes, &ahead, 0), r += 4;
    if (r + 2 <= g.rows) gemm_tile(how, 2, &g, r, bytes, &ahead, 0), r += 2;
    if (r < g.rows) gemm_tile(how, 1, &g, r, bytes, &ahead, 0);
}

static void gemm_quad(const bt_gemm_args *g) { gemm(QUAD, 3, 1, *g); }
static void gemm_pair(const bt_gemm_args *g) { gemm(PAIR, 4, 1, *g); }
static void gemm_i16(const bt_gemm_args *g) { gemm(WIDE, 4, 2, *g); }
static void gemm_f32(const bt_gemm_args *g) { gemm(FLOAT, 6, 4, *g); }

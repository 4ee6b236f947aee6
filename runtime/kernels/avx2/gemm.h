/* Matrix products: a few rows by 16 channels in registers, with five ways to multiply. */
#include "vector.h"

typedef enum { OCTET, QUAD, PAIR, WIDE, FLOAT } method;

/* The bytes of a row in one step. */
BT_INLINE size_t step_of(method how) { return how == OCTET || how == QUAD ? 8 : 4; }

BT_INLINE void gemm_step(method how, size_t halves, size_t rows, __m256i sums[][2], const char *a,
                         size_t pitch, const char *w) {
    const __m256i ones = _mm256_set1_epi16(1);
    __m256i weights[4];
    UNROLLED for (size_t i = 0; i < 4; i++) {
        if ((i >= 2 && how != QUAD) || i % 2 >= halves) continue;
        weights[i] = get(w + 32 * i);
        SETTLE(weights[i]);
    }
    UNROLLED for (size_t r = 0; r < rows; r++) {
        __m256i x = broadcast32(a + r * pitch), next = how == QUAD ? broadcast32(a + r * pitch + 4) : x;
        UNROLLED for (size_t h = 0; h < halves; h++) {
            __m256i lanes = _mm256_maddubs_epi16(x, weights[h]);
            if (how == QUAD) lanes = _mm256_add_epi16(lanes, _mm256_maddubs_epi16(next, weights[2 + h]));
            if (how == QUAD || how == PAIR) sums[r][h] = add_pairs(sums[r][h], lanes, ones);
            if (how == WIDE) sums[r][h] = add_pairs(sums[r][h], x, weights[h]);
            if (how == FLOAT) sums[r][h] = add_product(sums[r][h], x, weights[h]);
        }
    }
}

/* Two steps of QUAD that share one widening. Registers hold five of their eight vectors of weights. */
BT_INLINE void octet_steps(size_t halves, size_t rows, __m256i sums[][2], const char *a, size_t pitch,
                           const char *w) {
    const __m256i ones = _mm256_set1_epi16(1);
    __m256i held[5];
    UNROLLED for (size_t i = 0; i < 3 + halves; i++) {
        held[i] = get(w + i / halves * BT_CELL + i % halves * 32);
        SETTLE(held[i]);
    }
    UNROLLED for (size_t r = 0; r < rows; r++) {
        __m256i lanes[2];
        UNROLLED for (size_t i = 0; i < 4 * halves; i++) {
            __m256i x = broadcast32(a + r * pitch + i / halves * 4);
            x = i < 5 ? _mm256_maddubs_epi16(x, held[i]) : multiply_by_memory(x, w + 32 * i);
            lanes[i % halves] = i < halves ? x : add_lanes(lanes[i % halves], x);
        }
        UNROLLED for (size_t h = 0; h < halves; h++) sums[r][h] = add_pairs(sums[r][h], lanes[h], ones);
    }
}

/* Does the first `rows` rows of `g`, and leaves the rest in it. */
BT_INLINE void gemm_tile(method how, size_t halves, size_t rows, bt_gemm_args *g, size_t bytes,
                         uintptr_t *ahead, size_t pace) {
    const char *a = g->a, *end = a + bytes, *w = g->weights, *start = g->start;
    size_t step = step_of(how);
    __m256i sums[6][2];
    UNROLLED for (size_t r = 0; r < rows; r++) {
        const char *cell = start + r * g->start_step * BT_CELL;
        sums[r][0] = get(cell), sums[r][1] = get(cell + 32);
    }
    /* An octet starts at a multiple of 16 bytes, so its odd step comes last. */
    size_t first = how == OCTET ? 0 : bytes & step;
    if (first) gemm_step(how, halves, rows, sums, a, g->pitch, w), a += step, w += step * BT_STRIP;
    for (end -= (bytes & step) - first; a != end; a += 2 * step, w += 2 * step * BT_STRIP, *ahead += pace) {
        _mm_prefetch((const char *)*ahead, _MM_HINT_T1);
        if (how == OCTET) {
            octet_steps(halves, rows, sums, a, g->pitch, w);
        } else {
            gemm_step(how, halves, rows, sums, a, g->pitch, w);
            gemm_step(how, halves, rows, sums, a + step, g->pitch, w + step * BT_STRIP);
        }
    }
    if (how == OCTET && bytes & step) gemm_step(QUAD, halves, rows, sums, a, g->pitch, w);
    char *out = g->sums;
    UNROLLED for (size_t r = 0; r < rows; r++) UNROLLED for (size_t h = 0; h < halves; h++)
        put(out + r * BT_CELL + 32 * h, sums[r][h]);
    g->rows -= rows, g->a = (const char *)g->a + rows * g->pitch;
    g->start = start + rows * g->start_step * BT_CELL, g->sums = out + rows * BT_CELL;
}

BT_INLINE void gemm_rows(method how, size_t halves, size_t tile, size_t bytes, bt_gemm_args g) {
    /* The weights for the next call follow these. Fetch them at a pace that ends with this call. */
    uintptr_t ahead = (uintptr_t)g.weights + bytes * BT_STRIP;
    size_t pace = (uint32_t)(2 * step_of(how) * BT_STRIP) / (uint32_t)(g.rows / tile + (g.rows < tile));
    while (g.rows >= tile) gemm_tile(how, halves, tile, &g, bytes, &ahead, pace);
    if (tile > 4 && g.rows >= 4) gemm_tile(how, halves, 4, &g, bytes, &ahead, 0);
    if (g.rows >= 2) gemm_tile(how, halves, 2, &g, bytes, &ahead, 0);
    if (g.rows) gemm_tile(how, halves, 1, &g, bytes, &ahead, 2 * step_of(how) * BT_STRIP);
}

BT_INLINE void gemm(method how, size_t tile, size_t element, bt_gemm_args g) {
    if (g.narrow)
        gemm_rows(how, 1, 6, g.depth * element, g);
    else if (g.start_step)
        g.start_step = 1, gemm_rows(how, 2, tile, g.depth * element, g);
    else
        g.start_step = 0, gemm_rows(how, 2, tile, g.depth * element, g);
}

static void gemm_octet(const bt_gemm_args *g) { gemm(OCTET, 3, 1, *g); }
static void gemm_quad(const bt_gemm_args *g) { gemm(QUAD, 3, 1, *g); }
static void gemm_pair(const bt_gemm_args *g) { gemm(PAIR, 4, 1, *g); }
static void gemm_i16(const bt_gemm_args *g) { gemm(WIDE, 6, 2, *g); }
static void gemm_f32(const bt_gemm_args *g) { gemm(FLOAT, 6, 4, *g); }

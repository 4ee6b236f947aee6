/* The kernels: stateless loops that never allocate, and touch only the bytes that they are given.
 *
 * Convolutions work on strips of 16 output channels. A "cell" is one position of a strip: 16 sums, 16
 * floats or 16 pairs of int16, always 64 bytes. Integer sums wrap modulo 2^32.
 */
#ifndef BT_KERNELS_H
#define BT_KERNELS_H

#include "exact.h"

#include "bittrue.h"

#include <stdbool.h>

#if defined(__GNUC__)
/* For a function that is specialized by being called with constants. */
#define BT_INLINE static inline __attribute__((always_inline))
#else
#define BT_INLINE static inline
#endif

/* For a loop whose count is a constant after inlining. Given a number, Clang would unroll before that. */
#if defined(__clang__)
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

enum { BT_STRIP = 16, BT_CELL = 64 };

/* ---- Matrix products ---- */

/* What a kernel needs of the weights that meet in an int16 lane: see docs/performance.md. */
typedef enum { BT_BOUND_NONE, BT_BOUND_PAIR, BT_BOUND_QUAD, BT_BOUND_OCTET } bt_bound;

/* sums[r] = start[r] + a[r] * weights, for one strip. Floats use one fused multiply-add a term, in order.
 *
 *   input     weights                    depth is a multiple of
 *   uint8     int8  [depth / 4][16][4]   8
 *   int16     int16 [depth / 2][16][2]   2
 *   float32   float [depth][16]          1
 */
typedef struct {
    size_t rows, depth;
    const void *a;
    size_t pitch; /* bytes between rows of a */
    const void *weights;
    const void *start;
    size_t start_step; /* 0 if `start` is one cell for all rows; 1 if a cell a row, which may be `sums` */
    void *sums;        /* a cell a row */
    bool narrow; /* whether only the first 8 channels are wanted; the rest may then be left as they were */
} bt_gemm_args;

typedef struct {
    const char *name;
    void (*run)(const bt_gemm_args *);
    bt_dtype input;
    bt_bound bound;
    int32_t input_shift; /* the kernel subtracts this from each input */
} bt_gemm;

/* ---- Depthwise convolution ---- */

/* Cell (y, j) of `pairs` = pixels (top + y, left + j * step) and the one `gap` to its right, channel by
 * channel. Pixels outside the image hold `padding`. Channels past `channels` get any value. */
typedef struct {
    const void *image;                     /* the strip's first channel of pixel (0, 0) */
    size_t height, width, pitch, channels; /* pitch: elements between pixels */
    int32_t padding;
    ptrdiff_t top, left;
    size_t rows, cells, step, gap;
    int16_t *pairs;
} bt_pair_args;

/* sums[y][x] = start + the sum over (i, j) of weights[i][j] * cells[y * y_step + x * x_step + i * i_step +
 * j * j_step]. Cells and weights are both int16 pairs, or both floats. */
typedef struct {
    size_t rows, width, kernel_rows, kernel_cells;
    size_t y_step, x_step, i_step, j_step;
    const void *cells, *weights, *start;
    void *sums;
    size_t sums_line, sums_step; /* cells between rows, and within one */
} bt_depthwise_args;

/* ---- From sums to outputs ---- */

/* Where the pixels of a strip lie in an 8-bit tensor. */
typedef struct {
    uint8_t *data;
    size_t line, pitch; /* bytes between rows, and between pixels */
} bt_pixels;

/* out = table[clamp(round(sum * multiplier + (residual - its zero point) * its scale) + zero_point)].
 * The value before rounding must be under 2^31 in size. */
typedef struct {
    size_t rows, width, channels;
    const int32_t *sums;
    size_t sums_line; /* cells between rows */
    const float *multiplier;
    bt_pixels out, residual; /* residual.data may be NULL */
    float residual_scale;
    int32_t residual_zero_point, zero_point;
    uint8_t low, high;
    const uint8_t *table; /* may be NULL */
} bt_requantize_args;

/* values = clamp(sum * multiplier + offset [+ values * residual_scale]), cell by cell. */
typedef struct {
    size_t cells;
    const void *sums;
    bool integer, residual; /* whether sums are int32, and whether `values` starts as a residual */
    const float *multiplier, *offset;
    float residual_scale, low, high;
    float *values;
} bt_rescale_args;

/* ---- Rows of floats ---- */

/* rows x width elements of a tensor. */
typedef struct {
    void *data;
    size_t rows, width;
    ptrdiff_t pitch, step; /* elements between rows, and within one */
    bt_dtype dtype;
    float scale;
    int32_t zero_point;
} bt_block;

/* A Map's functions, in an artifact's order, as X(name, count of arguments). */
#define BT_MAP_FUNCTIONS(X)                                                                                  \
    X(BT_ADD, 2)                                                                                             \
    X(BT_SUB, 2)                                                                                             \
    X(BT_MUL, 2)                                                                                             \
    X(BT_DIV, 2)                                                                                             \
    X(BT_MIN, 2)                                                                                             \
    X(BT_MAX, 2)                                                                                             \
    X(BT_POW, 2)                                                                                             \
    X(BT_ABS, 1)                                                                                             \
    X(BT_FLOOR, 1)                                                                                           \
    X(BT_SQRT, 1)                                                                                            \
    X(BT_EXP, 1)                                                                                             \
    X(BT_LOG, 1)                                                                                             \
    X(BT_TANH, 1)                                                                                            \
    X(BT_ERF, 1)                                                                                             \
    X(BT_LESS, 2)                                                                                            \
    X(BT_LESS_OR_EQUAL, 2)                                                                                   \
    X(BT_EQUAL, 2)                                                                                           \
    X(BT_WHERE, 3)                                                                                           \
    X(BT_ROUND, 1)

#define BT_FUNCTION_NAME(name, arity) name,
typedef enum { BT_MAP_FUNCTIONS(BT_FUNCTION_NAME) BT_FUNCTIONS } bt_function;
#undef BT_FUNCTION_NAME

/* Numbered as in an artifact. */
typedef enum { BT_SUM, BT_MEAN, BT_MAXIMUM, BT_MINIMUM, BT_ARGMAX, BT_PADDED_MEAN } bt_reduction;

typedef struct {
    uint32_t size;
    float alpha, beta, bias;
} bt_lrn_parameters;

/* The kernels that a set has at most one of, as X(name, parameters). */
#define BT_KERNELS(X)                                                                                        \
    X(pair_u8, (const bt_pair_args *))                                                                       \
    X(pair_i16, (const bt_pair_args *))                                                                      \
    X(depthwise_i16, (const bt_depthwise_args *))                                                            \
    X(depthwise_f32, (const bt_depthwise_args *))                                                            \
    /* F(4, 3) of a 6x6 patch with at least 16 channels. Position p goes to out + p * stride. */             \
    X(winograd_input, (const uint8_t *const pixels[36], size_t channels, int16_t *out, size_t stride))       \
    /* 36 cells, `stride` cells apart, to 4x4 sums plus `start`, in rows `line` cells apart. */              \
    X(winograd_output,                                                                                       \
      (const int32_t *cells, size_t stride, const int32_t *start, int32_t *sums, size_t line))               \
    X(requantize, (const bt_requantize_args *))                                                              \
    X(rescale, (const bt_rescale_args *))                                                                    \
    /* Between a block and floats whose rows are `pitch` apart. */                                           \
    X(load, (const bt_block *, float *values, size_t pitch))                                                 \
    X(store, (const bt_block *, const float *values, size_t pitch))                                          \
    /* All three arguments hold n floats, even where the function takes fewer. */                            \
    X(apply, (bt_function, const float *a, const float *b, const float *c, float *out, size_t n))            \
    /* total = function(total, row) for each row in order; the function is BT_ADD, BT_MIN or BT_MAX. */      \
    X(fold, (bt_function, const float *x, size_t rows, ptrdiff_t pitch, float *total, size_t n))             \
    X(lerp, (const float *a, const float *b, float fraction, float *out, size_t n))                          \
    /* `squares` is scratch for n + size - 1 floats. */                                                      \
    X(lrn, (const bt_lrn_parameters *, const float *x, float *squares, float *out, size_t n))                \
    X(widen, (const uint8_t *x, int16_t *out, size_t n))                                                     \
    X(lookup, (const uint8_t *x, const uint8_t table[256], uint8_t *out, size_t n))                          \
    /* Three planes of n bytes, `plane` apart, to n pixels. */                                               \
    X(interleave, (const uint8_t *x, size_t plane, uint8_t *out, size_t n))                                  \
    /* The largest of `rows` rows, or 0 if there are none. */                                                \
    X(max_u8, (const uint8_t *x, size_t rows, size_t pitch, uint8_t *out, size_t n))

enum { BT_MAX_GEMMS = 5 };

/* One instruction set's kernels. Those that it leaves out come from `base`. */
typedef struct bt_kernels {
    const char *name;
    const struct bt_kernels *base;
    bt_gemm gemms[BT_MAX_GEMMS]; /* fastest first; a set that lists any hides those of its base */
    bool direct;                 /* whether its uint8 product outruns Winograd, which works in int16 */
#define BT_FIELD(name, parameters) void(*name) parameters;
    BT_KERNELS(BT_FIELD)
#undef BT_FIELD
} bt_kernels;

/* The named set, or the fastest for NULL, with its gaps filled. False if this CPU cannot run it. */
bool bt_find_kernels(const char *name, bt_kernels *found);

/* The fastest product for this input type that weights of this bound may use. Every set has one for
 * int16 and float32, but there may be none for uint8. */
const bt_gemm *bt_find_gemm(const bt_kernels *kernels, bt_dtype input, bt_bound bound);

#endif

/* The kernels: stateless loops that never allocate, and touch only the bytes that they are given. */
#ifndef BT_KERNELS_H
#define BT_KERNELS_H

#include "products.h"
#include "cells.h"
#include "lanes.h"
#include "pixels.h"
#include "tokens.h"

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
    X(BT_ROUND, 1)                                                                                           \
    X(BT_SIGMOID, 1)                                                                                         \
    X(BT_LEAK, 2)                                                                                            \
    X(BT_QUICK_SWISH, 2)

#define BT_FUNCTION_NAME(name, arity) name,
typedef enum { BT_MAP_FUNCTIONS(BT_FUNCTION_NAME) BT_FUNCTIONS } bt_function;
#undef BT_FUNCTION_NAME

/* Numbered as in an artifact. */
typedef enum { BT_SUM, BT_MEAN, BT_MAXIMUM, BT_MINIMUM, BT_ARGMAX, BT_PADDED_MEAN } bt_reduction;

typedef struct {
    uint32_t size;
    float alpha, beta, bias;
} bt_lrn_parameters;

/* out[x][c] = the largest of in[x * step + i * line + j * pitch + c] over a window, or 0 if it is empty. */
typedef struct {
    const uint8_t *in;
    size_t pixels, step, rows, line, columns, pitch, channels;
    uint8_t *out;
    size_t out_pitch;
} bt_max_args;

enum { BT_TAPS = 4 };

/* The kernels that a set has at most one of, as X(name, parameters). */
#define BT_KERNELS(X)                                                                                        \
    BT_PIXEL_KERNELS(X)                                                                                      \
    /* F(4, 3) of a 6x6 patch. Position p goes to out + p * stride. */                                       \
    X(winograd_input, (const uint8_t *const pixels[36], size_t channels, int16_t *out, size_t stride))       \
    /* 36 positions, `stride` apart, to 4x4 pixels of `width` sums plus `start`, in rows `line` apart. */    \
    X(winograd_output, (const int32_t *products, size_t stride, size_t width, const int32_t *start,          \
                        int32_t *sums, size_t line))                                                         \
    /* The epilogue for integer sums of [pixel][width]. */                                                   \
    X(requantize, (const bt_epilogue *, const int32_t *sums, size_t width, size_t pixels))                   \
    X(requantize_activated, (const bt_epilogue *, const int32_t *sums, size_t width, size_t pixels))         \
    X(activate, (const bt_activate_args *))                                                                  \
    X(rescale, (const bt_rescale_args *))                                                                    \
    /* Between a block and floats whose rows are `pitch` apart. */                                           \
    X(load, (const bt_block *, float *values, size_t pitch))                                                 \
    X(store, (const bt_block *, const float *values, size_t pitch))                                          \
    /* All three arguments hold n floats, even where the function takes fewer. */                            \
    X(apply, (bt_function, const float *a, const float *b, const float *c, float *out, size_t n))            \
    /* total = function(total, row) for each row in order; the function is BT_ADD, BT_MIN or BT_MAX. */      \
    X(fold, (bt_function, const float *x, size_t rows, ptrdiff_t pitch, float *total, size_t n))             \
    /* total = total + weight * row, for each of up to BT_TAPS rows in order. */                             \
    X(weigh, (const float *const *rows, const float *weights, size_t taps, float *total, size_t n))          \
    X(lerp, (const float *a, const float *b, float fraction, float *out, size_t n))                          \
    /* `squares` is scratch for n + size - 1 floats. */                                                      \
    X(lrn, (const bt_lrn_parameters *, const float *x, float *squares, float *out, size_t n))                \
    X(widen, (const uint8_t *x, int16_t *out, size_t n))                                                     \
    /* Takes 128 from each byte. */                                                                          \
    X(center, (const uint8_t *x, int8_t *out, size_t n))                                                     \
    X(lookup, (const uint8_t *x, const uint8_t table[256], uint8_t *out, size_t n))                          \
    /* Three planes of n bytes, `plane` apart, to n pixels. */                                               \
    X(interleave, (const uint8_t *x, size_t plane, uint8_t *out, size_t n))                                  \
    X(cell, (const bt_cell_args *))                                                                          \
    /* The low bytes of word + 32768, and then the high ones, each XOR `flip`. n is whole lanes. */          \
    X(split_words, (const int16_t *x, size_t n, uint8_t flip, uint8_t *out))                                 \
    /* sum * step * scale + bias, likewise. If `split`, n more sums follow that count 256 times. */          \
    X(from_words, (const uint32_t *sums, bool split, size_t n, float step, const float *scales,              \
                   const float *bias, float *out))                                                           \
    X(max_u8, (const bt_max_args *))                                                                         \
    /* Each row's least and greatest value, with 0 among them. A NaN becomes one of the two. */              \
    X(measure, (const bt_rows *, float *low, float *high))                                                   \
    X(to_bytes, (const bt_bytes_args *))                                                                     \
    /* Each row as -levels to levels, and its step. The rows have no gain. */                                \
    X(to_words, (const bt_rows *, float levels, int16_t *out, size_t pitch, float *steps))                   \
    X(scale_sums, (const bt_scale_args *))                                                                   \
    /* The rows' gain and shift are the weight and the bias. Any NaN is stored as 0x7FC00000. */             \
    X(normalize, (const bt_rows *, bool centered, float epsilon, float *out, ptrdiff_t pitch))               \
    /* Down each column of n dense rows. Softmax stores any NaN as 0x7FC00000. */                            \
    X(softmax_columns, (float *x, size_t n, size_t width, bool logarithm))                                   \
    X(argmax_columns, (const float *x, size_t n, size_t width, int32_t *out))                                \
    /* The same along a row of at least 16. */                                                               \
    X(softmax_row, (const float *x, size_t n, bool logarithm, float *out))                                   \
    X(max_rows, (const bt_rows *, float *out)) /* a zero may have either sign */                             \
    X(argmax_row, (const float *x, size_t n, int32_t *out))                                                  \
    /* For each row in order, with d = x - from: sums += d, and squares = fma(d, d, squares). */             \
    X(deviate, (const bt_rows *, const float *from, float *sums, float *squares))                            \
    /* Down each column of up to 256 rows of contiguous bytes. */                                            \
    X(sum_bytes, (const bt_block *, uint16_t *sums, uint32_t *squares))                                      \
    X(lerp_pixels, (const bt_lerp_args *, float *out))                                                       \
    X(softmax, (const bt_softmax_args *))                                                                    \
    X(softmax_words, (const bt_softmax_args *))

enum { BT_MAX_VARIANTS = 6, BT_WINOGRAD_INPUTS = 16 /* the fewest that winograd_input takes */ };

/* Roughly what a set does in a cycle. It decides between ways to run a layer, and so only ratios matter. */
typedef struct {
    float bytes[BT_BOUNDS], int16; /* multiply-adds of its products */
    float transform;               /* values that it takes into or out of Winograd's form */
    float fetch;                   /* bytes of weights that arrive from beyond the core's own caches */
    uint32_t sparse_percent;       /* of zeros in an input, from which a `sparse` product is faster */
} bt_speeds;

/* In every build, since the quantizer plans for them on any CPU. */
extern const bt_speeds bt_avx2_speeds;

#define BT_FIELD(name, parameters) void(*name) parameters;

/* One instruction set's kernels. Those that it leaves out come from `base`. */
typedef struct bt_kernels {
    const char *name;
    const struct bt_kernels *base;
    const bt_speeds *speeds;
    const bt_speeds *xeon_speeds; /* if set, they replace those on a Xeon */
    int32_t pivot;                /* what its epilogues want added to small sums: see products.h */
#ifndef BT_FIRMWARE
    bool both_pivots; /* whether it prefers BT_RELU_PIVOT where values are `small`; not inherited */
#endif
    /* Fastest first. The base's follow a set's own, for the types and bounds that those leave out. */
    const bt_gemm *gemms[BT_MAX_VARIANTS];
    const bt_depthwise *depthwises[BT_MAX_VARIANTS];
#ifndef BT_FIRMWARE
    const bt_gemm
        *mixed; /* if set, a better product for int16 whose weights fit int8. It is not inherited. */
#endif
#ifndef BT_ON_DEVICE
    BT_KERNELS(BT_FIELD)
#endif
    const bt_lane_kernels *lanes; /* NULL without vectors */
} bt_kernels;

/* One of BT_KERNELS, to call. On a device the call is direct, so that the compiler drops the kernels that no
 * operator of the model names. Each portable kernel must therefore have the name of its field. */
#ifdef BT_ON_DEVICE
typedef struct {
    BT_KERNELS(BT_FIELD)
} bt_direct_kernels;
#define bt_kernel(kernels, name) (bt_micro.name ? bt_micro.name : name)
#else
#define bt_kernel(kernels, name) (kernels)->name
#endif

/* The named set, or the fastest for NULL, with its gaps filled. False if this CPU cannot run it. */
bool bt_find_kernels(const char *name, bt_kernels *found);

/* The fastest product for a tensor of this type and weights of this bound. Every set has one for int16 and
 * float32, but there may be none for uint8. */
BT_INTERNAL const bt_gemm *bt_find_gemm(const bt_kernels *kernels, bt_dtype input, bt_bound bound);

/* The fastest for a tensor of this type. `bytes` says whether the weights fit int8. */
BT_INTERNAL const bt_depthwise *bt_find_depthwise(const bt_kernels *kernels, bt_dtype input, bool bytes);

#endif

/* The kernels that multiply and add. Each declares its tile, the packing of its weights and whether it
 * fuses the epilogue; the operators in src/ops only divide the work.
 *
 * Integer sums wrap modulo 2^32. Float sums take one fused multiply-add for each term, in order. Sums, and
 * every array with a value for each channel, run on to the next multiple of the kernel's `lanes`.
 */
#ifndef BT_PRODUCTS_H
#define BT_PRODUCTS_H

#include "common.h"

enum { BT_MAX_LANES = 16, BT_MAX_CHANNELS = BT_SIZED(64, 16) }; /* of any kernel */

/* ---- The epilogue: from sums to outputs ---- */

/* Near 2^23, floats are the whole numbers and their bits count along. So a small sum that starts from one of
 * these pivots is a float already. A set says which one it wants, if any. One that wants the first also takes
 * the second, where the values are `small`. */
enum {
    BT_PIVOT = 0x4B400000, /* 1.5 * 2^23, for sums under 2^22 in size */
    /* 2^23, for sums under 2^23 in size with no residual, no zero point and no negative multiplier. One fma
     * with an `offset` of -2^23 * multiplier gives the value; or, for a negative sum, some other negative.
     * A channel whose value never changes may have it as its offset, and a multiplier of 0. */
    BT_RELU_PIVOT = 0x4B000000,
};

/* Numbered as in an artifact. */
typedef enum {
    BT_NO_ACTIVATION,
    BT_SILU,
    BT_HARD_SWISH,
    BT_RELU,
    BT_GELU,
    BT_TANH_GELU,
    BT_LEAKY_RELU, /* from here on, the gain is a parameter of the function */
    BT_SWISH
} bt_activation;
enum { BT_DENSE_ACTIVATIONS = BT_TANH_GELU + 1 };

/* A Conv's activations, as X(kind). Firmware has the code of only those that its model uses. */
#define BT_CONV_ACTIVATIONS(X)                                                                               \
    X(BT_SILU) X(BT_HARD_SWISH) X(BT_GELU) X(BT_TANH_GELU) X(BT_LEAKY_RELU) X(BT_SWISH)
#ifdef BT_ON_DEVICE
#define BT_MAY_ACTIVATE(kind) (BT_USES_ACTIVATIONS >> (kind)&1)
#else
#define BT_MAY_ACTIVATE(kind) true
#endif

/* How the sums of a run of pixels become outputs. Each pointer is at the first pixel's first channel.
 *
 * Integer sums become bytes, and the value before rounding is under 2^31 in size:
 *     table[clamp(rint(sum * multiplier + (residual - its zero point) * its scale) + zero_point)]
 * Float sums become floats, with any NaN as 0x7FC00000:
 *     clamp(sum * multiplier + offset + residual * its scale)
 */
typedef struct {
    size_t channels;
    const float *multiplier, *offset;
    char *out;
    const char *residual;         /* may be NULL */
    size_t pitch, residual_pitch; /* bytes between pixels */
    float residual_scale;
    float low, high; /* the clamp of floats */
    int32_t zero_point, residual_zero_point;
    uint8_t low_byte, high_byte;
    const uint8_t *table; /* may be NULL */
    /* Only for a set with a pivot: */
    int32_t pivot; /* what every sum has added: one that the set takes, or 0 */
    bool small;    /* every value rounds to an int16 */
    /* Not for a product's own epilogue, nor for `requantize`. requantize_activated has no clamp, table or
     * pivot, and its values are under 2^31 in size unless the set has no `lanes`. */
    bt_activation activation;
    const float *gain;
} bt_epilogue;

/* The same, from a later pixel and channel on. Outputs take `element` bytes. */
BT_INLINE bt_epilogue bt_epilogue_from(bt_epilogue f, size_t pixel, size_t channel, size_t element) {
    f.channels -= channel;
    f.multiplier += channel;
    f.offset += channel;
    if (f.gain) f.gain += channel;
    f.out += pixel * f.pitch + channel * element;
    if (f.residual) f.residual += pixel * f.residual_pitch + channel * element;
    return f;
}

/* For every other kind of output: values = clamp(sum * multiplier + offset [+ values * residual_scale]). */
typedef struct {
    size_t pixels, width;
    const void *sums;
    bool integer, residual; /* whether sums are int32, and whether `values` starts as a residual */
    const float *multiplier, *offset;
    float residual_scale, low, high;
    float *values;
} bt_rescale_args;

/* For those with an activation, first and in place: floats = activation(sum * multiplier + offset). */
typedef struct {
    size_t pixels, width;
    void *sums;
    bool integer;
    const float *multiplier, *offset;
    bt_activation activation;
    const float *slopes; /* the gains, where they are a parameter */
} bt_activate_args;

/* ---- Matrix products ---- */

/* What a kernel needs of the weights that meet in an int16 lane: see docs/internals/kernels.md. */
typedef enum { BT_BOUND_NONE, BT_BOUND_PAIR, BT_BOUND_QUAD, BT_BOUND_OCTET, BT_BOUNDS } bt_bound;

/* The neighbouring terms whose products share two lanes. */
BT_INLINE size_t bt_bound_span(bt_bound bound) { return bound ? (size_t)2 << bound : 1; }

/* The left side of a product, read where it lies: run t of row r starts at data + rows[r] + runs[t]. */
typedef struct {
    const char *data;
    const uint32_t *rows, *runs;
    size_t row_count, run_count, run_bytes;
} bt_windows;

/* sums[r] = start[r] + a[r] * weights, for one panel of channels. */
typedef struct {
    bt_windows a;
    size_t width;        /* of the panel: a multiple of `lanes`, and at most `channels` */
    const void *weights; /* the next call's are likely to follow them */
    const void *start;
    size_t start_pitch;          /* 0 if all rows start alike; or `width`, and then `start` may be `sums` */
    void *sums;                  /* [row][width] */
    const bt_epilogue *epilogue; /* if set, it takes the sums, and `sums` is left alone */
} bt_gemm_args;

enum { BT_SPARSE_CHANNELS = 64, BT_SPARSE_BYTES = 256 };

/* The same for a part of one run, 64 to BT_SPARSE_BYTES long, and whole panels of BT_SPARSE_CHANNELS in all.
 * Each four bytes of input that are all zero are skipped. */
typedef struct {
    const char *data;
    const uint32_t *rows;
    size_t row_count, bytes;
    const void *weights, *next; /* in the first panel: this call's, and the next one's */
    size_t panel_bytes;
    const void *start;
    size_t start_pitch;
    void *sums;
} bt_sparse_args;

enum { BT_GEMV_STEP = 4, BT_GEMV_CHANNELS = 64 };

/* sums[c] = the sum over i of values[i] * weights[terms[i]][c], for one row of which only some terms count.
 */
typedef struct {
    const uint32_t *terms; /* BT_GEMV_STEP more follow, whose weights it may fetch */
    const int16_t *values;
    size_t count;          /* a multiple of BT_GEMV_STEP */
    const int8_t *weights; /* [term][width]. Those of even channels have their top bit flipped. */
    size_t width;          /* a multiple of BT_GEMV_CHANNELS */
    int32_t *sums;
} bt_gemv_args;

typedef struct {
    const char *name;
    void (*run)(const bt_gemm_args *);
    void (*sparse)(const bt_sparse_args *);     /* may be NULL */
    void (*arrange)(char *panel, size_t bytes); /* if set, it reorders a packed panel for `run` */
    bt_dtype input;                             /* uint8; int8, which is uint8 less 128; int16; or float32 */
    bt_dtype weights;                           /* int8, int16 or float32 */
    bt_bound bound;               /* of the packed weights; each run but the last ends where its lanes do */
    bool symmetric;               /* whether it also needs that no weight is -128 */
    size_t rows, channels, lanes; /* the tile; fewer rows and narrower panels cost more for their size */
    size_t group;                 /* a panel is packed as [term / group][channel][group] */
    size_t step;           /* a run's terms are a multiple of this, and this of `group`; 1 for floats */
    size_t pass_bytes;     /* longer rows are best summed in passes; 0 if there is no gain */
    size_t fused_multiple; /* it fuses the epilogue for a multiple of this many channels; 0 if never */
#ifndef BT_FIRMWARE
    bool spans; /* whether a call may take several panels that follow each other, as one wider `width` */
    size_t fewest_weights;              /* for which a set's `mixed` product pays */
    int32_t shift;                      /* it takes this from each int16 input */
    void (*gemv)(const bt_gemv_args *); /* for int16; may be NULL */
#endif
} bt_gemm;

/* ---- Depthwise convolution ----
 *
 * A plane is `group` input rows stacked, so that one 32-bit lane holds a pixel's channel from each: four
 * bytes, two int16 or one float. A weight has the same form, and one multiply then does `group` taps.
 * For an `unstacked` kernel the group is 1, and a lane is as wide as a weight. */

enum { BT_MAX_GROUP = 4, BT_MAX_PLANES = 32, BT_PADDING_BYTES = 64 };

/* out[piece * length + i] = element piece * pitch + i of each row, in one lane. */
typedef struct {
    const char *rows[BT_MAX_GROUP]; /* NULL for a row of padding */
    const char *padding;            /* BT_PADDING_BYTES of it */
    size_t pieces, length, pitch;
    void *out;
} bt_stack_args;

/* For one row of outputs, with planes of [column][channels] lanes:
 *     sums[x][c] = start[c] + the sum over (q, j) of planes[q][x * stride + j * dilation][c]
 *                                                     * weights[q][j][c]
 * The kernel may read the planes, and write the sums, as if `pixels` were a multiple of its own. */
typedef struct {
    const char *const *planes;
    size_t plane_count, columns, stride, dilation;
    size_t pixels, channels;
    const void *weights;
    size_t weights_pitch; /* lanes between taps */
    const void *start;
    void *sums;                  /* [pixel][channels, to a multiple of `lanes`] */
    const bt_epilogue *epilogue; /* if set, it takes the sums, and `sums` is left alone */
#ifndef BT_FIRMWARE
    size_t below; /* for run_pair: pixels from the first row's sums to the second's */
#endif
} bt_depthwise_args;

typedef struct {
    const char *name;
    void (*stack)(const bt_stack_args *);
    void (*run)(const bt_depthwise_args *);
#ifndef BT_FIRMWARE
    /* If set, it does two rows of outputs from planes of two int16. Both sums take a plane that has the last
     * plane's first word and the first plane's second. Then the second row takes all planes but the first,
     * and the first row all but the last. The weights lie in that order. It has no epilogue. */
    void (*run_pair)(const bt_depthwise_args *);
#endif
    bt_dtype input;   /* of the tensor */
    bt_dtype weights; /* int8, int16 or float32, which sets the group */
    bool unstacked;
    bool blocked; /* whether its weights are [channel / lanes][plane][column][lanes], with no pitch */
    bool folds;   /* whether its epilogue can take all of a vector's lanes, when `channels` is half of them */
    int32_t shift; /* `stack` takes this from each input */
    size_t pixels, lanes;
    size_t fused_multiple; /* as for bt_gemm, but never with a residual */
} bt_depthwise;

BT_INLINE size_t bt_bytes_of(bt_dtype dtype) {
    return dtype == BT_FLOAT32 ? 4 : dtype == BT_UINT8 || dtype == BT_INT8 ? 1 : 2;
}

BT_INLINE size_t bt_group_of(const bt_depthwise *kernel) {
    return kernel->unstacked ? 1 : 4 / bt_bytes_of(kernel->weights);
}

#endif

/* The kernels that exist only for sets with vectors. Each does in one pass what the others do in several, and
 * lanes/ has one source of them for every such set. Firmware has none. */
#ifndef BT_LANES_H
#define BT_LANES_H

#include "products.h"

/* ---- Formulas: a machine whose one accumulator is a few vectors of floats ---- */

enum { BT_CHUNK = 128 }; /* the most elements that an accumulator holds */

/* In the comments, x is the accumulator, and m the instruction's operand. */
#define BT_OPCODES(X)                                                                                        \
    X(BT_LOAD_FLOATS)                                                                                        \
    X(BT_LOAD_BYTES)                                                                                         \
    X(BT_LOAD_WORDS)                                                                                         \
    X(BT_SAVE)          /* m = x */                                                                          \
    X(BT_PLUS)          /* x + m */                                                                          \
    X(BT_PLUS_BYTES)    /* where the others take floats */                                                   \
    X(BT_MINUS)         /* x - m */                                                                          \
    X(BT_SUBTRACT_FROM) /* m - x */                                                                          \
    X(BT_TIMES)         /* x * m */                                                                          \
    X(BT_TIMES_BYTES)                                                                                        \
    X(BT_OVER)         /* x / m */                                                                           \
    X(BT_DIVIDE_INTO)  /* m / x */                                                                           \
    X(BT_AT_MOST)      /* min(x, m) */                                                                       \
    X(BT_AT_LEAST)     /* max(x, m) */                                                                       \
    X(BT_EXPONENTIAL)  /* exp(x) */                                                                          \
    X(BT_LOGISTIC)     /* sigmoid(x) */                                                                      \
    X(BT_LEAKED)       /* leak(x, m) */                                                                      \
    X(BT_SWISHED)      /* swish(x, m) */                                                                     \
    X(BT_THIRD)        /* names the third argument of the next instruction */                                \
    X(BT_APPLY)        /* function(x, m, third) */                                                           \
    X(BT_STORE_FLOATS) /* a formula ends at its store */                                                     \
    X(BT_STORE_BYTES)                                                                                        \
    X(BT_STORE_WORDS)

#define BT_OPCODE_NAME(name) name,
typedef enum { BT_OPCODES(BT_OPCODE_NAME) } bt_opcode;
#undef BT_OPCODE_NAME

typedef struct {
    uint8_t opcode, operand, function;
} bt_instruction;

/* Where an operand has element i, and in what type. */
typedef enum {
    BT_FIXED,    /* BT_CHUNK floats, for whichever elements the accumulator holds */
    BT_PERIODIC, /* a float at i % period; BT_CHUNK more repeat the first */
    BT_BYTES,    /* this and the next two: at i */
    BT_WORDS,
    BT_FLOATS,
    BT_CURSORS
} bt_cursor;

typedef struct {
    char *data;
    bt_cursor cursor;
    float scale; /* this and the next are for bytes and words; a store's scale is within 2^60 of 1 */
    int32_t zero_point;
} bt_operand;

/* ---- Moves: out[i][j][k] = in[i][j][k], which do not overlap ---- */

typedef struct {
    size_t size;
    ptrdiff_t out, in; /* bytes between neighbours */
} bt_move_axis;

typedef struct {
    char *out;
    const char *in;
    size_t element; /* bytes */
    bt_move_axis axes[3];
} bt_move_args;

/* ---- Sums of windows ----
 *
 * totals[x][c] += in[x * step + i * line + j * pitch + c], as it loads, for each row i and then each column
 * j. `in` is uint8, int16 or float32, and there are at least BT_MAX_LANES channels. With `greatest`, which
 * is for float32, a total is replaced by any element that is greater. For uint8, the totals start at +0. */
typedef struct {
    const char *in;
    bt_dtype dtype;
    bool greatest;
    float scale;
    int32_t zero_point;
    size_t pixels, rows, columns, channels;
    ptrdiff_t step, line, pitch;
    float *totals;
} bt_sum_args;

/* The types that these kernels load and store. */
static inline bool bt_suits_lanes(bt_dtype dtype) {
    return dtype == BT_UINT8 || dtype == BT_INT16 || dtype == BT_FLOAT32;
}

/* The types of an epilogue that is not plain. */
typedef struct {
    bool integer; /* whether the sums are */
    bt_dtype out, residual;
    bool only_scales; /* integer sums, by finite multipliers, with no offset, activation or residual */
} bt_epilogue_types;

#define BT_LANE_KERNELS(X)                                                                                   \
    /* For n elements, which are at least BT_CHUNK. Some may be computed twice. */                           \
    X(formula, (const bt_instruction *, const bt_operand *, size_t n, size_t period))                        \
    X(move, (const bt_move_args *))                                                                          \
    X(sum_windows, (const bt_sum_args *))                                                                    \
    /* All of a Conv's epilogue but the table, with the clamp of floats, for sums without a pivot. */        \
    X(any_epilogue, (const bt_epilogue *, bt_epilogue_types, const void *sums, size_t width, size_t pixels))

typedef struct {
#define BT_FIELD(name, parameters) void(*name) parameters;
    BT_LANE_KERNELS(BT_FIELD)
#undef BT_FIELD
} bt_lane_kernels;

/* The `move` of every set of this architecture. */
void bt_move_vectors(const bt_move_args *);

#endif

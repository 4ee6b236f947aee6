/* What the kernels of a recurrent layer take. Their rows run on to a multiple of BT_MAX_LANES. */
#ifndef BT_CELLS_H
#define BT_CELLS_H

#include "products.h"

/* Both are numbered as in an artifact. */
typedef enum {
    BT_RNN,
    BT_GRU,
    BT_GRU_RESET_FIRST,
    BT_LSTM,
    BT_LSTM_COUPLED,
    BT_LSTM_BOUNDED,
    BT_CELLS
} bt_cell;
typedef enum {
    BT_GATE_SIGMOID,
    BT_GATE_TANH,
    BT_GATE_RELU,
    BT_GATE_AFFINE,
    BT_GATE_LEAKY_RELU,
    BT_GATE_THRESHOLDED_RELU,
    BT_GATE_SCALED_TANH,
    BT_GATE_HARD_SIGMOID,
    BT_GATE_ELU,
    BT_GATE_SOFTSIGN,
    BT_GATE_SOFTPLUS,
    BT_GATE_FUNCTIONS
} bt_gate_function;

typedef struct {
    bt_gate_function function;
    float alpha, beta, clip;
} bt_gate;

/* One step of some sequences. */
typedef struct {
    bt_cell cell;
    /* f, g and h. An LSTM without peepholes or a GRU may leave them out, for sigmoid, tanh and tanh. */
    const bt_gate *gates;
    const float *peepholes; /* [3][width], or NULL */
    size_t rows, width;
    /* The two products, as [row][gate][width]. The new state also goes over the first gate of `inputs`. */
    float *inputs;
    const float *feedback;
    float *hidden, *memory; /* [row][width] */
    bool resets;            /* for BT_GRU_RESET_FIRST: only put the reset state in `memory` */
} bt_cell_args;

#endif

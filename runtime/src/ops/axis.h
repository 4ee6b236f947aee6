/* What Softmax, ArgMax and Resize share: a tile of floats whose rows are the places along one axis, and whose
 * columns are independent. */
#ifndef BT_OPS_AXIS_H
#define BT_OPS_AXIS_H

#include "rows.h"

/* Numbered as in an artifact. */
typedef enum { BT_AS_IT_IS, BT_THEN_ARGMAX, BT_THEN_SOFTMAX, BT_THEN_LOG_SOFTMAX, BT_THENS } bt_then;

enum { BT_MAX_AXIS = 1 << 16 };

typedef struct {
    float *values, *spare; /* the latter has as much room */
    size_t n, pitch;       /* the latter is whole BT_COLUMNS */
} bt_axis_tile;

/* How many of `count` columns a tile should take. */
BT_INTERNAL size_t bt_tile_columns(size_t n, size_t count);

/* Applies the function down each column, and stores the result. An ArgMax has one row. */
BT_INTERNAL void bt_finish_tile(const bt_worker *worker, bt_then then, bt_axis_tile tile, bt_block out);

/* For a step from (outer, n, inner) to the same shape, or for an ArgMax to (outer, inner). */
BT_INTERNAL bt_status bt_plan_along_axis(bt_step *step, bt_model *model, bt_then then);

#endif

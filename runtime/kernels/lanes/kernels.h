/* The kernels of lanes.h, and the epilogue with an activation, for any set with GCC's vector types.
 *
 * Define first:
 *     LANES, and the types `floats`, `integers` and `doublewords` of that many elements
 *     PIN(x)                       has x ready in a register here
 *     at_most, at_least            min(x, high) and max(x, low), as the specification has them
 *     ceiled, floored              the same for a bound that is not NaN, with either sign of a zero
 *     fused(a, b, c)               fma
 *     widen_bytes, widen_words     LANES of uint8 or int16, as integers
 *     put_bytes                    rounds four vectors of values under 2^31 into 1, 2 or 4 rows
 *     put_words                    the same for two vectors that fit int16, into two rows
 *     quantize_bytes               stores MAP_VECTORS vectors as uint8, or returns false
 *     MAP_VECTORS                  in a formula's accumulator: a multiple of 4
 *     apply, store                 the kernels of those names
 *
 * One set of each architecture also includes move.h. */
#include "activation.h"
#include "epilogue.h"
#include "formula.h"
#include "windows.h"

static const bt_lane_kernels lane_kernels = {
    .formula = formula, .move = bt_move_vectors, .sum_windows = sum_windows, .any_epilogue = any_epilogue};

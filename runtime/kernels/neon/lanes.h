/* The step of a product whose instruction multiplies a vector of weights by one 32-bit lane of a row.
 *
 * Define after: multiply_add. */
#include "gemm.h"

BT_INLINE void multiply_add(vec *sum, vec w, half x, size_t lane);

/* Six rows leave two registers for weights: one is loaded while the other serves every row. Rows come as
 * halves, which a Cortex-A55 loads beside a multiply. */
BT_INLINE void add_step(size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                        const char *weights) {
    enum { AHEAD = 3 };
    half x[MAX_ROWS];
    vec w[2] = {get(weights)};
    EACH (r, bt_min(AHEAD, rows)) x[r] = get_half(a[r] + at);
    EACH (j, 2 * vectors) {
        if (j + 1 < 2 * vectors) w[(j + 1) % 2] = get(weights + 16 * (j + 1));
        EACH (r, rows) {
            multiply_add(sums + r * vectors + j % vectors, w[j % 2], x[r], j / vectors);
            if (j == 0 && r + AHEAD < rows) x[r + AHEAD] = get_half(a[r + AHEAD] + at);
        }
    }
}

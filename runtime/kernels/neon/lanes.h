/* The step of a product whose instruction multiplies a vector of weights by one lane of a row. */
#include "gemm.h"

/* Adds to a row's sums what the step's vector number `index` of the weights gives. */
BT_INLINE void multiply_add(method how, size_t vectors, vec *sums, size_t index, half x, vec w);

/* Six rows leave two registers for weights: one is loaded while the other serves every row. */
BT_INLINE void add_step(method how, size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                        const char *weights) {
    enum { AHEAD = 3 };
    half x[MAX_ROWS];
    vec w[2] = {get(weights)};
    EACH (r, bt_min(AHEAD, rows)) x[r] = get_half(a[r] + at);
    EACH (j, 2 * vectors) {
        if (j + 1 < 2 * vectors) w[(j + 1) % 2] = get(weights + 16 * (j + 1));
        EACH (r, rows) {
            multiply_add(how, vectors, sums + r * vectors, j, x[r], w[j % 2]);
            if (j == 0 && r + AHEAD < rows) x[r + AHEAD] = get_half(a[r + AHEAD] + at);
        }
    }
}

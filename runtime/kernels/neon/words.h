/* The step of a product of int16, which is that of lanes.h but for its registers: only the first 16 can give
 * a lane of int16. Compilers shuffle the sums around to meet that, unless the rows' registers are named. */
#include "gemm.h"

#define FOR_ROWS(DO, with) DO(0, with) DO(1, with) DO(2, with) DO(3, with) DO(4, with) DO(5, with)

#define LOAD_ROW(r, at)                                                                                      \
    if (r < rows) x##r = get_half(a[r] + at);

#define ADD_TO_ROW(r, lane)                                                                                  \
    if (r < rows) {                                                                                          \
        UPDATE2("smlal %0.4s, %1.4h, %2.h[" #lane "]", pair[r * vectors], w[j % 2], x##r);                   \
        UPDATE2("smlal2 %0.4s, %1.8h, %2.h[" #lane "]", pair[r * vectors + 1], w[j % 2], x##r);              \
    }

BT_INLINE void add_word_step(size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                             const char *weights) {
    /* These halves survive the calls that a sanitizer adds. */
    register half x0 __asm__("v8"), x1 __asm__("v9"), x2 __asm__("v10");
    register half x3 __asm__("v11"), x4 __asm__("v12"), x5 __asm__("v13");
    vec w[2] = {get(weights)};
    FOR_ROWS(LOAD_ROW, at)
    EACH (j, 2 * vectors) {
        if (j + 1 < 2 * vectors) w[(j + 1) % 2] = get(weights + 16 * (j + 1));
        vec *pair = sums + 2 * j % vectors;
        switch (2 * j / vectors) {
        case 0: FOR_ROWS(ADD_TO_ROW, 0) break;
        case 1: FOR_ROWS(ADD_TO_ROW, 1) break;
        case 2: FOR_ROWS(ADD_TO_ROW, 2) break;
        default: FOR_ROWS(ADD_TO_ROW, 3)
        }
    }
}

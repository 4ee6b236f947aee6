/* The kernels for every AArch64 CPU. The compiler already builds the portable row kernels with NEON. */
#include "kernels.h"

extern const bt_kernels bt_portable;

const bt_kernels bt_neon = {.name = "neon", .base = &bt_portable};

/* The kernels for AArch64 with the dot product extension. */
#include "kernels.h"

extern const bt_kernels bt_neon;

const bt_kernels bt_neondot = {.name = "neondot", .base = &bt_neon};

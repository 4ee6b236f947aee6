/* Rounding to nearest with subnormals kept, for the length of a call, whatever the caller has set. */
#ifndef BT_FLOAT_MODES_H
#define BT_FLOAT_MODES_H

#if defined(__x86_64__) && (defined(__GNUC__) || defined(__clang__))

/* fesetenv also reloads the x87 unit, which nothing here uses, and takes as long as a small layer. */
typedef unsigned bt_float_modes;

static inline void bt_restore_float_modes(const bt_float_modes *callers) {
    __asm__ volatile("ldmxcsr %0" : : "m"(*callers) : "memory");
}

static inline void bt_default_float_modes(bt_float_modes *callers) {
    enum { DEFAULT = 0x1f80, FLAGS = 0x3f };
    __asm__ volatile("stmxcsr %0" : "=m"(*callers));
    bt_float_modes ours = DEFAULT | (*callers & FLAGS);
    if (ours != *callers) bt_restore_float_modes(&ours);
}

#elif defined(__arm__) && defined(__GNUC__)

/* The C libraries of bare boards have no fenv.h that works. Floats in software have no modes. */
typedef unsigned bt_float_modes;

static inline void bt_restore_float_modes(const bt_float_modes *callers) {
#ifdef __ARM_FP
    __asm__ volatile("vmsr fpscr, %0" : : "r"(*callers) : "memory");
#endif
    (void)callers;
}

static inline void bt_default_float_modes(bt_float_modes *callers) {
    *callers = 0;
#ifdef __ARM_FP
    __asm__ volatile("vmrs %0, fpscr" : "=r"(*callers));
#endif
    bt_float_modes ours = *callers & ~0x03C09F00u; /* default NaN, flushing, rounding and traps */
    bt_restore_float_modes(&ours);
}

#elif defined(__wasm__)

typedef int bt_float_modes; /* it has no others */

static inline void bt_restore_float_modes(const bt_float_modes *callers) { (void)callers; }
static inline void bt_default_float_modes(bt_float_modes *callers) { *callers = 0; }

#else

#include <fenv.h>

typedef fenv_t bt_float_modes;

static inline void bt_restore_float_modes(const bt_float_modes *callers) { fesetenv(callers); }

static inline void bt_default_float_modes(bt_float_modes *callers) {
    fegetenv(callers);
    fesetenv(FE_DFL_ENV);
}

#endif
#endif

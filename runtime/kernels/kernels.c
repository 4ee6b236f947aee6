/* The table of instruction sets. This file is built for the baseline CPU. */
#include "kernels.h"

#ifndef BT_ON_DEVICE
#include "cpu.h"

#include <string.h>

extern const bt_kernels bt_portable, bt_avx2, bt_avxvnni, bt_avx512vnni, bt_neon, bt_neondot, bt_neoni8mm,
    bt_simd128, bt_micro;

const bt_speeds bt_avx2_speeds = {
    .bytes = {0, 30, 37, 41}, .int16 = 24, .transform = 3, .fetch = 6, .sparse_percent = 36};

#if (defined(__x86_64__) || defined(_M_X64) || defined(__aarch64__) || defined(_M_ARM64) ||                  \
     defined(__wasm__)) &&                                                                                   \
    !(defined(BT_AVX2) || defined(BT_NEON) || defined(BT_SIMD128) || defined(BT_MICRO) ||                    \
      defined(BT_PORTABLE))
#pragma message("No SIMD kernels are built: see cmake/kernels.cmake, or define BT_PORTABLE to accept that.")
#endif

#ifdef BT_SIMDE
#define BT_CPU_AVXVNNI BT_CPU_AVX2
#define BT_CPU_AVX512VNNI BT_CPU_AVX2
#endif

/* A build with no choice to make has no platform to ask. */
static bool is_supported(unsigned needs) {
#if defined(BT_AVX2) || defined(BT_NEONDOT)
    needs &= ~bt_cpu_features();
#endif
    return !needs;
}

/* Fastest first. */
static const struct {
    const bt_kernels *kernels;
    unsigned needs;
} sets[] = {
#ifdef BT_NEONI8MM
    {&bt_neoni8mm, BT_CPU_DOT | BT_CPU_I8MM},
#endif
#ifdef BT_NEONDOT
    {&bt_neondot, BT_CPU_DOT},
#endif
#ifdef BT_NEON
    {&bt_neon, 0},
#endif
#ifdef BT_AVX512VNNI
    {&bt_avx512vnni, BT_CPU_AVX512VNNI},
#endif
#ifdef BT_AVXVNNI
    {&bt_avxvnni, BT_CPU_AVXVNNI},
#endif
#ifdef BT_AVX2
    {&bt_avx2, BT_CPU_AVX2},
#endif
#ifdef BT_SIMD128
    {&bt_simd128, 0},
#endif
#ifdef BT_MICRO
    {&bt_micro, 0},
#endif
    {&bt_portable, 0},
};

static const bt_kernels *supported_set(size_t index) {
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++)
        if (is_supported(sets[i].needs) && index-- == 0) return sets[i].kernels;
    return NULL;
}

const char *bt_isa_name(size_t index) {
    const bt_kernels *set = supported_set(index);
    return set ? set->name : NULL;
}

bool bt_find_kernels(const char *name, bt_kernels *found) {
    const bt_kernels *set = supported_set(0);
    for (size_t i = 1; set && name && strcmp(name, set->name) != 0; i++) set = supported_set(i);
    if (!set) return false;

    *found = *set;
    if (set->xeon_speeds && is_supported(BT_CPU_XEON)) found->speeds = set->xeon_speeds;
    for (const bt_kernels *base = set->base; base; base = base->base) {
        if (!found->speeds) found->speeds = base->speeds;
        if (!found->lanes) found->lanes = base->lanes;
        if (!found->pivot) found->pivot = base->pivot;
#define INHERIT(name, parameters)                                                                            \
    if (!found->name) found->name = base->name;
        BT_KERNELS(INHERIT)
    }
    return true;
}
#endif

const bt_gemm *bt_find_gemm(const bt_kernels *kernels, bt_dtype input, bt_bound bound) {
    for (const bt_kernels *set = kernels; set; set = set->base)
        for (size_t i = 0; i < BT_MAX_VARIANTS && set->gemms[i]; i++) {
            const bt_gemm *gemm = set->gemms[i];
            if ((gemm->input == BT_INT8 ? BT_UINT8 : gemm->input) == input && gemm->bound <= bound)
                return gemm;
        }
    return NULL;
}

const bt_depthwise *bt_find_depthwise(const bt_kernels *kernels, bt_dtype input, bool bytes) {
    for (const bt_kernels *set = kernels; set; set = set->base)
        for (size_t i = 0; i < BT_MAX_VARIANTS && set->depthwises[i]; i++) {
            const bt_depthwise *kernel = set->depthwises[i];
            if (kernel->input == input && (bytes || kernel->weights != BT_INT8)) return kernel;
        }
    return NULL;
}

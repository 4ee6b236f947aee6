/* The table of instruction sets. This file is built for the baseline CPU. */
#include "kernels.h"

#include <string.h>
#ifdef BT_AVXVNNI
#include <cpuid.h>
#elif defined(BT_NEONDOT) && defined(__linux__)
#include <sys/auxv.h>
#endif

extern const bt_kernels bt_portable, bt_avx2, bt_avxvnni, bt_avx512vnni, bt_neon, bt_neondot, bt_neoni8mm,
    bt_micro;

const bt_speeds bt_avx2_speeds = {.bytes = {0, 28, 34, 37}, .int16 = 24, .transform = 6, .fetch = 7};

static bool always(void) { return true; }

#ifdef BT_AVX2
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi");
}
#endif

#ifdef BT_SIMDE
#define has_avxvnni has_avx2
#define has_avx512vnni has_avx2
#else
#ifdef BT_AVXVNNI
static bool has_avxvnni(void) { /* not every compiler's __builtin_cpu_supports knows it */
    unsigned subleaves, a, b, c, d;
    return has_avx2() && __get_cpuid_count(7, 0, &subleaves, &b, &c, &d) && subleaves >= 1 &&
           __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}
#endif
#ifdef BT_AVX512VNNI
static bool has_avx512vnni(void) {
    return has_avx2() && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
}
#endif
#endif

#ifdef BT_NEONDOT
static bool has_neondot(void) {
#if defined(__ARM_FEATURE_DOTPROD)
    return true;
#elif defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
}
#endif

#ifdef BT_NEONI8MM
static bool has_neoni8mm(void) {
#if defined(__ARM_FEATURE_MATMUL_INT8)
    return has_neondot();
#elif defined(__linux__)
    return has_neondot() && getauxval(AT_HWCAP2) >> 13 & 1; /* HWCAP2_I8MM, which older headers lack */
#else
    return false;
#endif
}
#endif

/* Fastest first. */
static const struct {
    const bt_kernels *kernels;
    bool (*supported)(void);
} sets[] = {
#ifdef BT_NEONI8MM
    {&bt_neoni8mm, has_neoni8mm},
#endif
#ifdef BT_NEONDOT
    {&bt_neondot, has_neondot},
#endif
#ifdef BT_NEON
    {&bt_neon, always},
#endif
#ifdef BT_AVX512VNNI
    {&bt_avx512vnni, has_avx512vnni},
#endif
#ifdef BT_AVXVNNI
    {&bt_avxvnni, has_avxvnni},
#endif
#ifdef BT_AVX2
    {&bt_avx2, has_avx2},
#endif
#ifdef BT_MICRO
    {&bt_micro, always},
#endif
    {&bt_portable, always},
};

static const bt_kernels *supported_set(size_t index) {
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++)
        if (sets[i].supported() && index-- == 0) return sets[i].kernels;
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
    for (const bt_kernels *base = set->base; base; base = base->base) {
        if (!found->speeds) found->speeds = base->speeds;
        if (!found->pivot) found->pivot = base->pivot;
#define INHERIT(name, parameters)                                                                            \
    if (!found->name) found->name = base->name;
        BT_KERNELS(INHERIT)
    }
    return true;
}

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

/* An x86 CPU answers for itself, on every system. */
#include <cpuid.h>
#include <stdatomic.h>

static bool has_bits(unsigned word, unsigned bits) { return (word & bits) == bits; }

/* Of an Intel CPU with AVX-512 VNNI. Ice Lake, Tiger Lake and Rocket Lake were the only ones for PCs. */
static bool is_xeon(void) {
    unsigned a, b, c, d;
    if (!__get_cpuid(0, &a, &b, &c, &d) || b != signature_INTEL_ebx || !__get_cpuid(1, &a, &b, &c, &d))
        return false;
    unsigned model = (a >> 12 & 0xF0) | (a >> 4 & 0xF);
    return model != 0x7D && model != 0x7E && model != 0x8C && model != 0x8D && model != 0xA7;
}

static unsigned ask_cpu(void) {
    const unsigned fma_osxsave_avx = 1u << 12 | 1u << 27 | 1u << 28, bmi_avx2 = 1u << 3 | 1u << 5;
    const unsigned avx512_f_dq_bw_vl = 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31;
    unsigned a, b, c, d, subleaves, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_bits(c, fma_osxsave_avx)) return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0)); /* the registers that the system preserves */
    if (!has_bits(saved, 0x06) || !__get_cpuid_count(7, 0, &subleaves, &b, &c, &d) || !has_bits(b, bmi_avx2))
        return 0;
    unsigned found = BT_CPU_AVX2;
    if (has_bits(saved, 0xE0) && has_bits(b, avx512_f_dq_bw_vl) && c >> 11 & 1) found |= BT_CPU_AVX512VNNI;
    if (subleaves && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1) found |= BT_CPU_AVXVNNI;
    return found & BT_CPU_AVX512VNNI && is_xeon() ? found | BT_CPU_XEON : found;
}

/* Kept, because each question stops a virtual machine. */
unsigned bt_cpu_features(void) {
    static atomic_uint known;
    if (!known) known = ask_cpu();
    return known;
}

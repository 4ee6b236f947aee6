/* What this CPU can do beyond its architecture's baseline. Each file of src/platform has a way to ask. */
#ifndef BT_CPU_H
#define BT_CPU_H

enum {
    BT_CPU_AVX2 = 1, /* with FMA and BMI1 */
    BT_CPU_AVXVNNI = 2,
    BT_CPU_AVX512VNNI = 4, /* with F, BW, DQ and VL */
    BT_CPU_DOT = 8,
    BT_CPU_I8MM = 16,
    BT_CPU_XEON = 32 /* an Intel server with AVX-512 VNNI */
};

unsigned bt_cpu_features(void);

/* For a loop that waits on another thread. */
static inline void bt_pause(void) {
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif

/* kernels [SET...]: tests every kernel of every set that this CPU runs, which must be those named, if any. */
#include "harness.h"

enum { CASES = 400 };

/* Of the fastest. A slow emulator can leave the portable set to the others. */
#ifndef TESTED_SETS
#define TESTED_SETS SIZE_MAX
#endif

#define FOR_EACH_CASE(set, kernel, test)                                                                     \
    for (size_t number = 0; number < CASES; number++) {                                                      \
        CASE("%s %s, seed %zu", set, kernel, number);                                                        \
        next_case(number);                                                                                   \
        test;                                                                                                \
    }

#ifdef __wasm__
#define signal(number, handler) ((void)0)
#else
#include <signal.h>
#include <unistd.h>

static void touched_guard(int number) {
    static const char message[] = " touched a guard page\n";
    if (write(STDERR_FILENO, test_case, strlen(test_case)) > 0 &&
        write(STDERR_FILENO, message, sizeof message - 1))
        _exit(128 + number);
    _exit(1);
}
#endif

static void test_set(const char *isa) {
    bt_kernels set, base = {0};
    CHECK(bt_find_kernels(isa, &set) && (!set.base || bt_find_kernels(set.base->name, &base)));
    CHECK(bt_find_gemm(&set, BT_INT16, BT_BOUND_NONE) && bt_find_gemm(&set, BT_FLOAT32, BT_BOUND_NONE));
    printf("%s:", isa);
    for (size_t i = 0; i < BT_MAX_VARIANTS && set.gemms[i]; i++) {
        FOR_EACH_CASE(isa, set.gemms[i]->name, test_gemm(&set, set.gemms[i]))
#ifndef BT_FIRMWARE
        if (set.gemms[i]->gemv) FOR_EACH_CASE(isa, "gemv", test_gemv(set.gemms[i]))
#endif
        if (set.gemms[i]->sparse) FOR_EACH_CASE(isa, "sparse", test_sparse(set.gemms[i]))
        if (set.gemms[i]->input == BT_FLOAT32) FOR_EACH_CASE(isa, "ties", test_ties(set.gemms[i]))
        printf(" gemm_%s", set.gemms[i]->name);
    }
#ifndef BT_FIRMWARE
    if (set.mixed) FOR_EACH_CASE(isa, "mixed", test_gemm(&set, set.mixed))
#endif
    for (size_t i = 0; i < BT_MAX_VARIANTS && set.depthwises[i]; i++) {
        FOR_EACH_CASE(isa, "stack", test_stack(set.depthwises[i]))
        FOR_EACH_CASE(isa, "depthwise", test_depthwise(&set, set.depthwises[i]))
        printf(" depthwise_%s", set.depthwises[i]->name);
    }
#define RUN_TEST(name, parameters)                                                                           \
    if (set.name != base.name) { /* an inherited kernel is tested with its own set */                        \
        FOR_EACH_CASE(isa, #name, test_##name(&set))                                                         \
        printf(" " #name);                                                                                   \
    }
    BT_KERNELS(RUN_TEST)
#define RUN_LANE_TEST(name, parameters)                                                                      \
    if (set.lanes != base.lanes) {                                                                           \
        FOR_EACH_CASE(isa, #name, test_##name(&set))                                                         \
        printf(" " #name);                                                                                   \
    }
    BT_LANE_KERNELS(RUN_LANE_TEST)
    printf("\n");
}

int main(int argc, char **argv) {
    signal(SIGSEGV, touched_guard);
    for (int i = 1; i < argc; i++) {
        CASE("set %d should be %s", i, argv[i]);
        CHECK(bt_isa_name((size_t)i - 1) && !strcmp(bt_isa_name((size_t)i - 1), argv[i]));
    }
    for (size_t i = 0; i < TESTED_SETS && bt_isa_name(i); i++) test_set(bt_isa_name(i));
    return 0;
}

/* Linux and Android. */
#include "posix.h"

#include <stdlib.h>
#include <sys/mman.h>

#ifdef BT_NEONDOT
#define BT_OWN_FEATURES
#include <sys/auxv.h>

unsigned bt_cpu_features(void) {
    enum { ASIMDDP = 1 << 20, I8MM = 1 << 13 }; /* older headers lack them */
    unsigned dot = getauxval(AT_HWCAP) & ASIMDDP ? BT_CPU_DOT : 0;
    return getauxval(AT_HWCAP2) & I8MM ? dot | BT_CPU_I8MM : dot;
}
#endif

/* A network touches all of its weights and most of its arena in each run, which is more small pages than
 * the CPU keeps track of. */
#ifdef MADV_HUGEPAGE
#define BT_OWN_MEMORY

enum { HUGE_PAGE = 2 << 20, PAGES = 1 << 16 }; /* the latter: a whole number of them, of any size in use */

uint64_t bt_system_bytes(uint64_t needed, bt_use use) {
    uint64_t nearest = (needed + HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE;
    if (use == BT_FOR_RUNS && nearest > needed) return nearest;
    return needed < HUGE_PAGE ? needed : (needed + PAGES - 1) / PAGES * PAGES;
}

void *bt_system_allocate(size_t bytes, bt_use use) {
    if (bytes < HUGE_PAGE) return calloc(1, bytes);
    char *wide = mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED) return NULL;
    size_t before = -(uintptr_t)wide % HUGE_PAGE;
    if (before) munmap(wide, before);
    munmap(wide + before + bytes, HUGE_PAGE - before);
    madvise(wide + before, bytes, MADV_HUGEPAGE);
#ifdef MADV_POPULATE_WRITE
    /* Repacking writes every page, and one request for them all is cheaper than a fault for each. */
    if (use == BT_FOR_WEIGHTS) madvise(wide + before, bytes, MADV_POPULATE_WRITE);
#endif
    (void)use;
    return wide + before;
}

void bt_system_free(void *block, size_t bytes) {
    if (bytes < HUGE_PAGE)
        free(block);
    else
        munmap(block, bytes);
}
#endif

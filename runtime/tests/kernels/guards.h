/* Slots of memory, each with a guard before it and after it that may not be touched. */
#ifdef __ARM_ARCH_PROFILE
#define ON_BOARD (__ARM_ARCH_PROFILE == 'M')
#else
#define ON_BOARD 0
#endif

#if ON_BOARD
/* QEMU's boards. Their MPU has room for eight guards, so each case has a third of them. */
enum { SLOTS = 48, SLOT = 1 << 17, GUARD = 1 << 12 };

static uint8_t *reserve_slots(void) { return (uint8_t *)(__ARM_ARCH < 8 ? 0x21400000 : 0x60000000); }

static void raise_guards(const uint8_t *slots, size_t number) {
    enum { CONTROL, REGION, BASE, REST };
    volatile uint32_t *mpu = (volatile uint32_t *)0xE000ED94;
    mpu[CONTROL] = 0;
    for (uint32_t i = 0; i < (__ARM_ARCH < 8 ? 8 : 16); i++) { /* Armv8-M forbids what two regions cover */
        uint32_t guard = (uint32_t)slots + (i % 8 * 3 + number / 2 % 3) * (GUARD + SLOT);
        mpu[REGION] = i;
        mpu[BASE] = guard;
        mpu[REST] = (__ARM_ARCH < 8 ? 11 << 1 : guard + GUARD - 32) | 1;
    }
    mpu[CONTROL] = 5; /* on, with all else allowed */
    __asm__ volatile("dsb\n isb" ::: "memory");
}
#else
enum { SLOTS = 48, SLOT = 1 << 19, GUARD = 1 << 16 };

#if defined(__wasm__)
/* It cannot protect a page, so only what a test compares is checked. */
static uint8_t *reserve_slots(void) { return aligned_alloc(GUARD, SLOTS * (GUARD + SLOT) + GUARD); }
#elif defined(_WIN32)
#include <windows.h>

static uint8_t *reserve_slots(void) {
    uint8_t *slots = VirtualAlloc(NULL, SLOTS * (GUARD + SLOT) + GUARD, MEM_RESERVE, PAGE_NOACCESS);
    CHECK(slots);
    for (size_t i = 0; i < SLOTS; i++)
        CHECK(VirtualAlloc(slots + i * (GUARD + SLOT) + GUARD, SLOT, MEM_COMMIT, PAGE_READWRITE));
    return slots;
}
#else
#include <sys/mman.h>

static uint8_t *reserve_slots(void) {
    uint8_t *slots =
        mmap(NULL, SLOTS * (GUARD + SLOT) + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(slots != MAP_FAILED);
    for (size_t i = 0; i < SLOTS; i++)
        CHECK(!mprotect(slots + i * (GUARD + SLOT) + GUARD, SLOT, PROT_READ | PROT_WRITE));
    return slots;
}
#endif

#define raise_guards(slots, number) ((void)0)
#endif

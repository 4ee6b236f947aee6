/* What every kernel is written with. */
#ifndef BT_COMMON_H
#define BT_COMMON_H

#include "exact.h"

#include "bittrue.h"

#include <stdbool.h>
#include <string.h>

/* Under a sanitizer or emulation, specialized copies of every loop would take minutes to compile. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || defined(BT_EMULATED)
#define BT_UNSPECIALIZED
#endif

#if (defined(__GNUC__) || defined(__clang__)) && !defined(BT_UNSPECIALIZED)
/* For a function that is specialized by being called with constants. */
#define BT_INLINE static inline __attribute__((always_inline))
/* For a loop that needs the registers to itself. */
#define BT_NOINLINE static __attribute__((noinline))
#elif defined(_MSC_VER)
#define BT_INLINE static __forceinline
#define BT_NOINLINE static __declspec(noinline)
#else
#define BT_INLINE static inline
#define BT_NOINLINE static
#endif

/* For a loop whose count is a constant after inlining. Given a number, Clang would unroll before that. */
#if defined(BT_UNSPECIALIZED) || !(defined(__GNUC__) || defined(__clang__))
#define UNROLLED
#elif defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

/* For a loop that should become vectors. Unrolled first, it would not. */
#if defined(__GNUC__) || defined(__clang__)
#define ROLLED _Pragma("GCC unroll 1")
#else
#define ROLLED
#endif

#if (defined(__GNUC__) || defined(__clang__)) && !defined(BT_ON_DEVICE)
#define UNROLLED_BY_8 _Pragma("GCC unroll 8")
#else
#define UNROLLED_BY_8
#endif

/* Firmware has no threads and no caches to fill, and counts its memory in kilobytes. */
#ifdef BT_FIRMWARE
#define BT_SIZED(usual, small) (small)
#else
#define BT_SIZED(usual, small) (usual)
#endif

/* Marks what the runtime's files share. Generated firmware is one file, where firmware/config.h makes it
 * static. */
#ifndef BT_ON_DEVICE
#define BT_INTERNAL
#endif

enum { BT_CACHE_LINE = 64 };

static inline size_t bt_min(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t bt_max(size_t a, size_t b) { return a < b ? b : a; }
static inline size_t bt_divide_up(size_t a, size_t b) { return (a + b - 1) / b; }
static inline size_t bt_round_up(size_t a, size_t b) { return bt_divide_up(a, b) * b; }

#endif

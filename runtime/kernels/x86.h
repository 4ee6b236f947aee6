/* The x86 intrinsics; or, to test a set on a CPU that lacks it, SIMDe's emulation of them. */
#include "exact.h"

#ifdef BT_SIMDE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define SETTLE(x) (void)(x)
#else
#include <immintrin.h>
/* Keeps a sum in its register. Otherwise GCC copies it around each VNNI instruction. */
#define SETTLE(x) __asm__("" : "+v"(x))
#endif

/* The x86 intrinsics; or, to test a set on a CPU that lacks it, an emulation of them. */
#include "kernels.h"

#ifdef BT_EMULATED
#include "emulation.h"
#define PIN(x) (void)(x)
#define DOT(instruction, intrinsic, sum, x, weights) sum = intrinsic(sum, x, weights)
#else
#include <immintrin.h>
/* Makes the compiler have `x` ready in a register here. Otherwise it regroups long sums, or copies them
 * around.
 */
#define PIN(x) __asm__("" : "+v"(x))
/* In assembly, because GCC copies each sum to a new register when given the intrinsic. */
#define DOT(instruction, intrinsic, sum, x, weights)                                                         \
    __asm__(instruction " %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights))
#endif

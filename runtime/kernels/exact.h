/* Keeps the compiler to the float arithmetic of docs/spec/arithmetic.md, whatever builds these sources.
 *
 * Every source includes this before any other code: intrinsics are inline functions, and get contracted too.
 * What no macro shows and no pragma undoes is left to src/selfcheck.c. */
#ifndef BT_EXACT_H
#define BT_EXACT_H

#include <float.h>

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) ||                       \
    defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__) || defined(_M_FP_FAST)
#error "exact results forbid -ffast-math, -Ofast and their parts: add -fno-fast-math after them"
#endif

#if FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16
#error "exact results need float arithmetic in float: on x86, use -msse2 -mfpmath=sse"
#endif

#if defined(_IMMINTRIN_H_INCLUDED) || defined(__IMMINTRIN_H) || defined(_AARCH64_NEON_H_) ||                 \
    defined(__ARM_NEON_H)
#error "include exact.h or kernels.h before any intrinsics"
#endif

#if defined(__clang__)
#if defined(__x86_64__) && __clang_major__ >= 11 /* elsewhere, older ones ignore it with a warning */
#pragma float_control(precise, on)
#endif
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#ifdef __ARM_FEATURE_MVE /* Helium's vectors flush subnormals */
#pragma GCC optimize("no-tree-vectorize")
#endif
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#else
#pragma STDC FP_CONTRACT OFF
#endif

#endif

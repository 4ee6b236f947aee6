/* Preloaded, this hides every x86 extension past AVX2 from its own process, so that all runtimes pick their
 * AVX2 kernels. ONNX Runtime has no switch for that. It needs Linux, and `cpuid_fault` in /proc/cpuinfo. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || memcmp((const void *)registers[REG_RIP], "\x0F\xA2", 2)) {
        signal(number, SIG_DFL); /* a real fault */
        return;
    }
    unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && subleaf == 0) {
        b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
        c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ);
        d &= ~(0xFu << 22); /* AMX, and AVX-512 FP16 */
    }
    if (leaf == 7 && subleaf == 1) a = d = 0; /* AVX-VNNI, AVX10 and their like */
    registers[REG_RAX] = a;
    registers[REG_RBX] = b;
    registers[REG_RCX] = c;
    registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0) == 0) return;
    fputs("error: this CPU or kernel cannot trap cpuid, so the runtimes cannot be held to AVX2.\n", stderr);
    exit(2);
}

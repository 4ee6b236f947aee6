/* Starts a program on QEMU's MPS2 and MPS3 boards. Its files and console are the host's, by semihosting. */
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>

int main(int argc, char **argv);
void initialise_monitor_handles(void);
extern char stack_top[];

/* QEMU has loaded the data and cleared the rest, which a real board's startup code does here. */
void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* turns the FPU on, and Helium with it */
    __asm__ volatile("dsb\n isb");
    initialise_monitor_handles();
    exit(main(0, NULL));
}

static void fault(void) { raise(SIGSEGV); }

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};

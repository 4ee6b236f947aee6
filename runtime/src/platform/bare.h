/* A board with no operating system has the C library's clock, and no threads. */
#include <time.h>

double bt_now(void) { return (double)clock() / CLOCKS_PER_SEC; }

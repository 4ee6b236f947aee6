/* macOS and iOS. */
#include "posix.h"

#ifdef BT_NEONDOT
#define BT_OWN_FEATURES
#include <sys/sysctl.h>

static unsigned if_set(const char *name, unsigned feature) {
    int value = 0;
    size_t size = sizeof value;
    return !sysctlbyname(name, &value, &size, NULL, 0) && value ? feature : 0;
}

unsigned bt_cpu_features(void) {
    return if_set("hw.optional.arm.FEAT_DotProd", BT_CPU_DOT) |
           if_set("hw.optional.arm.FEAT_I8MM", BT_CPU_I8MM);
}
#endif

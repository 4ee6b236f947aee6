/* --cores: binds the process to the big cores, the little ones, or a list. */
#include <stdlib.h>
#include <string.h>

#include "tool.h"

#ifdef __linux__
#include <sched.h>

/* The scheduler's rating of a core, or its top frequency; 0 if the kernel tells neither. */
static long strength(int core) {
    const char *const files[] = {"cpu_capacity", "cpufreq/cpuinfo_max_freq"};
    long value = 0;
    for (size_t i = 0; i < 2 && !value; i++) {
        char *path = text("/sys/devices/system/cpu/cpu%d/%s", core, files[i]);
        FILE *file = fopen(path, "r");
        if (file && fscanf(file, "%ld", &value) != 1) value = 0;
        if (file) fclose(file);
        free(path);
    }
    return value;
}

/* The little cores are the weakest kind, and the big ones all others. */
static cpu_set_t by_size(const cpu_set_t *allowed, bool big) {
    long weakest = -1;
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, allowed) && (weakest < 0 || strength(core) < weakest)) weakest = strength(core);
    cpu_set_t chosen;
    CPU_ZERO(&chosen);
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, allowed) && (strength(core) > weakest) == big) CPU_SET(core, &chosen);
    if (CPU_COUNT(&chosen) && !CPU_EQUAL(&chosen, allowed)) return chosen;
    fputs("note: the cores here look alike, so all of them are used.\n", stderr);
    return *allowed;
}

static cpu_set_t by_number(const cpu_set_t *allowed, const char *list) {
    cpu_set_t chosen;
    CPU_ZERO(&chosen);
    const char *next = list;
    char *end;
    do {
        long first = strtol(next, &end, 10);
        long last = first;
        if (end != next && *end == '-') {
            next = end + 1;
            last = strtol(next, &end, 10);
        }
        if (end == next || first < 0 || last < first || (*end && *end != ','))
            fail("--cores is '%s'. Give big, little, or a list such as 0,4-7.", list);
        for (long core = first; core <= last; core++) {
            if (core >= CPU_SETSIZE || !CPU_ISSET(core, allowed))
                fail("--cores: core %ld is not among the %d that this process may use. Leave it out.", core,
                     CPU_COUNT(allowed));
            CPU_SET(core, &chosen);
        }
        next = end + 1;
    } while (*end);
    return chosen;
}

void bind_cores(const char *choice) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) fail("cannot list the cores. Leave out --cores.");
    bool big = !strcmp(choice, "big");
    bool sized = big || !strcmp(choice, "little");
    cpu_set_t chosen = sized ? by_size(&allowed, big) : by_number(&allowed, choice);
    if (sched_setaffinity(0, sizeof chosen, &chosen)) fail("cannot bind to these cores. Leave out --cores.");
    fputs("cores:", stderr);
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &chosen)) fprintf(stderr, " %d", core);
    fputc('\n', stderr);
}

#else

void bind_cores(const char *choice) { fail("--cores %s needs Linux or Android. Leave it out.", choice); }

#endif

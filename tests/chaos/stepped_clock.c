/* Preloaded into a process, this adds to its wall clock the seconds held in the file that STEPPED_CLOCK names.
 * Monotonic clocks are left alone. Debian's libfaketime 0.9.10, told to do the same, breaks Python's time.sleep. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static volatile int64_t *offset_seconds = &(int64_t){0};
static int (*real_clock_gettime)(clockid_t, struct timespec *);

/* A process that was forked from one without the variable sets it, and calls this again. */
__attribute__((constructor)) void follow_stepped_clock(void) {
    int file = open(getenv("STEPPED_CLOCK") ?: "", O_RDONLY);
    if (file < 0) return;
    offset_seconds = mmap(NULL, sizeof *offset_seconds, PROT_READ, MAP_SHARED, file, 0);
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!real_clock_gettime) real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    int failed = real_clock_gettime(clock, now);
    if (!failed && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) now->tv_sec += *offset_seconds;
    return failed;
}

int gettimeofday(struct timeval *now, void *zone) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    TIMESPEC_TO_TIMEVAL(now, &exact);
    return 0;
}

time_t time(time_t *now) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    return now ? (*now = exact.tv_sec) : exact.tv_sec;
}

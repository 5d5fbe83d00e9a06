/* The native half of clocked.py. Each function adds the time that it ran to its own total. */

#include <pthread.h>
#include <time.h>

double c_short_seconds, c_long_seconds, c_leaf_seconds, c_released_seconds, c_thread_seconds;

static inline __attribute__((always_inline)) double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

#define BUSY(name)                                         \
    __attribute__((noinline)) void name(double seconds) {  \
        double start = now();                              \
        while (now() - start < seconds)                    \
            for (volatile int i = 0; i < 5000; i++) {}     \
        name##_seconds += now() - start;                   \
    }

BUSY(c_short)
BUSY(c_long)
BUSY(c_leaf)
BUSY(c_released)
BUSY(c_thread)

void c_driver(double seconds) {
    c_short(seconds * 0.3);
    c_long(seconds * 0.7);
}

int c_caller(void (*callback)(void)) {
    callback();
    return 0;
}

static void *thread_main(void *unused) {
    for (;;) {
        c_thread(0.009);
        nanosleep(&(struct timespec){.tv_nsec = 34000000}, NULL);
    }
    return unused;
}

void start_native_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, NULL);
}

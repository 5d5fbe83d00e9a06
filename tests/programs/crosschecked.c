#include <pthread.h>

void crunch(int rounds) {
    for (volatile int i = 0; i < rounds; i++) {}
}

static void *crunch_forever(void *unused) {
    for (;;) crunch(1000000);
    return unused;
}

void start_thread_that_crunches(void) {
    pthread_t thread;
    pthread_create(&thread, 0, crunch_forever, 0);
}

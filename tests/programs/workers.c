#define _GNU_SOURCE
#include <pthread.h>

void c_forever(void) {
    for (volatile long turns = 0;; turns++) {
    }
}

static void *c_worker(void *unused) {
    c_forever();
    return unused;
}

void c_start_thread(void) {
    pthread_t thread;
    pthread_create(&thread, 0, c_worker, 0);
    pthread_setname_np(thread, "pure-c");
}

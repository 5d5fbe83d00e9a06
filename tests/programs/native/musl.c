/* For musl: threads that compute, one in a signal handler, and three that wait for a condition. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define KEPT __attribute__((noipa))

static volatile long sink;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t awaited = PTHREAD_COND_INITIALIZER, unused = PTHREAD_COND_INITIALIZER;

KEPT static int compare(const void *one, const void *other) {
    for (int round = 0; round < 1000; round++) sink++;
    return *(const int *)one - *(const int *)other;
}

KEPT static void sorts(int signal) {
    for (int numbers[64] = {0};;) qsort(numbers, 64, sizeof *numbers, compare);
}

KEPT static void *raises(void *nothing) {
    signal(SIGUSR1, sorts);
    return (void *)(long)(raise(SIGUSR1) + sink);
}

KEPT static void *waits(void *nothing) {
    pthread_mutex_lock(&mutex);
    for (;;) pthread_cond_wait(&awaited, &mutex);
}

int main(void) {
    pthread_t thread;
    for (int count = 0; count < 3; count++) pthread_create(&thread, NULL, waits, NULL);
    pthread_create(&thread, NULL, raises, NULL);
    printf("%p %p\n", (void *)&awaited, (void *)&unused);
    fflush(stdout);
    sorts(0);
}

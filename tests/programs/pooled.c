/* A library whose caller sleeps while a thread of its own does the work. */
#include <pthread.h>

volatile int stop;

__attribute__((noinline)) static void *churn(void *unused) {
    while (!stop) /* @spin */
        ;
    return unused;
}

void farm_out(void) {
    pthread_t worker;
    pthread_create(&worker, 0, churn, 0);
    pthread_join(worker, 0);
}

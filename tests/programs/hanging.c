/* Locks that hanging.py takes, and ways to crash for crashing.py. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t cache_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
volatile int is_locked, is_written, is_wanted;

void lock_then_read(void) {
    pthread_mutex_lock(&cache_mutex);
    for (is_locked = 1; !is_written;) usleep(1000);
    pthread_rwlock_rdlock(&table_lock);
    abort();
}

void write_then_lock(void) {
    pthread_rwlock_wrlock(&table_lock);
    for (is_written = 1; !is_locked;) usleep(1000);
    pthread_mutex_lock(&cache_mutex);
    abort();
}

void lock_until_wanted(void) {
    pthread_mutex_lock(&cache_mutex);
    for (is_locked = 1; !is_wanted;) usleep(1000);
}

void want_lock(void) {
    is_wanted = 1;
    pthread_mutex_lock(&cache_mutex);
    abort();
}

struct node { long value; struct node *next; };

__attribute__((noipa)) static long walk(struct node *n, long steps, const char *volatile label) {
    volatile long total = 0;
    for (long i = 0; i < steps; i++, n = n->next) total += n->value;
    return total + label[0];
}

long fault(const char *label) {
    struct node last = {2, (struct node *)0x10}, first = {1, &last};
    return walk(&first, 5, label) + 1;
}

__attribute__((noipa)) long overflow(volatile char *above) {
    volatile char own[200] = {0};
    return overflow(own) + own[0];
}

void gives_up(void) { abort(); }

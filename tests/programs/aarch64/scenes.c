/* Places at which a thread of scenes.py stays. A call that is cut short ends the process. */
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))
volatile unsigned long total;
static int never;

APART void c_middle(void (*back)(void)) { back(), total++; }

APART void c_busy(void) {
    for (int round = 0; round < 100000; round++) total += round;
}

APART void c_clocks(void) {
    struct timespec now;
    for (int round = 0; round < 1000; round++) clock_gettime(CLOCK_MONOTONIC, &now);
}

APART void c_sleeps(void) { sleep(100000), abort(); }

APART void c_naps(void) {
    if (usleep(200000)) abort();
}

/* The C library's `syscall` saves no return address, and anything may call it. */
APART void c_futex(void) { syscall(SYS_futex, &never, FUTEX_WAIT, 0, NULL), abort(); }

APART void c_epoll(void) {
    struct epoll_event event;
    syscall(SYS_epoll_pwait, epoll_create1(0), &event, 1, -1, NULL, 8), abort();
}

/* Nor does this, but only two places call it. */
static APART long own_leaf(long fd, struct epoll_event *event) {
    register long x0 asm("x0") = fd, x1 asm("x1") = (long)event, x2 asm("x2") = 1;
    register long x3 asm("x3") = -1, x4 asm("x4") = 0, x8 asm("x8") = SYS_epoll_pwait;
    asm volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x8) : "memory");
    return x0;
}

APART void c_other_caller(void) {
    struct epoll_event events[20];
    total += own_leaf(total, events);
}

static APART void c_right_caller(void) {
    struct epoll_event event;
    if (own_leaf(epoll_create1(0), &event)) abort();
}

APART void c_own_leaf(void) { c_right_caller(), total++; }

static APART void on_signal(int number) { c_sleeps(), total++; }

static APART void faulting_leaf(void) { *(volatile int *)(total & 0) = 0; }

APART void c_faults(void) { signal(SIGSEGV, on_signal), faulting_leaf(), total++; }

static APART void *without_python(void *unused) { return c_sleeps(), total++, unused; }

APART void c_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, without_python, NULL);
    pthread_join(thread, NULL), abort();
}

/* Assembly with no unwind data, which keeps its return address in an unusual place. */
asm(".text; .globl c_assembly; .type c_assembly, %function; c_assembly: hint 34;"
    "sub sp, sp, #64; stp x19, x20, [sp, #16]; str x30, [sp, #56]; adr x19, 1f; str x19, [sp, #8];"
    "bl c_sleeps; 1: ldr x30, [sp, #56]; ldp x19, x20, [sp, #16]; add sp, sp, #64; ret;"
    ".size c_assembly, . - c_assembly");

/* Native code that is hard to sample without perf events. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((noinline)) double relax(long steps) {
    volatile double residual = 0;
    while (steps--)
        residual += steps * 0.5;
    return residual;
}

/* It prints its progress all the time, in writes that a stop cannot cut. */
void solve(int log) {
    for (;;)
        dprintf(log, "residual %f\n", relax(3000));
}

static void (*callback)(void);
static void handle(int number) { callback(); }

void on_alternate_stack(void (*function)(void)) {
    callback = function;
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
}

/* Its frame has no fixed size, so only the frame pointer leads to its caller. */
__attribute__((noinline)) void sleep_in_variable_frame(int size) {
    volatile int words[size];
    for (words[0] = 0;;)
        syscall(SYS_futex, words, 0, 0, NULL);
}

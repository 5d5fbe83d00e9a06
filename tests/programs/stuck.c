/* A thread that no signal can reach: the parent of a vfork waits until its child has gone. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <unistd.h>

static char stack[65536];

static int linger(void *unused) {
    char byte;
    (void)!write(1, "ready\n", 6);
    return read(0, &byte, 1);
}

void c_stuck(void) { clone(linger, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, 0); }

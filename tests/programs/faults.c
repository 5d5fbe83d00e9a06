/* Ways to crash, and handlers that get between the fault and the end. */
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone))

static volatile int sink;
static sigjmp_buf before_the_fault;

KEPT void store(long address) { *(volatile int *)address = 1; sink++; }

KEPT void call(void (*pointer)(void)) { pointer(); sink++; }

KEPT void jump(void (*pointer)(void)) { pointer(); }

KEPT void call_by_jump(void (*pointer)(void)) { jump(pointer); sink++; }

KEPT int descend_by_pages(void) {
    volatile char frame[4000];
    frame[0] = 1;
    return descend_by_pages() + frame[0];
}

KEPT int descend_by_leaps(void) {
    volatile char frame[3 << 20];
    frame[0] = 1;
    return descend_by_leaps() + frame[0];
}

KEPT void gives_up(void) { abort(); }

static void guilty(int number) { *(volatile int *)0x1234 = number; }

KEPT void innocent(void) {
    signal(SIGALRM, guilty);
    ualarm(1000, 0);
    for (;;) sink++;
}

/* The signal is blocked in its handler, so it comes again only once that has returned. */
static void raise_later(int number) { signal(number, SIG_DFL); raise(number); }

static void tell_the_process(int number) {
    signal(number, SIG_DFL);
    kill(getpid(), number);
    for (;;) pause();
}

static void turn_to_abort(int number) { abort(); }

static void recover(int number) { siglongjmp(before_the_fault, number); }

void handle_by_raising_later(void) { signal(SIGSEGV, raise_later); }
void handle_by_telling_the_process(void) { signal(SIGSEGV, tell_the_process); }
void handle_by_aborting(void) { signal(SIGSEGV, turn_to_abort); }

void survive_a_fault(void) {
    signal(SIGSEGV, recover);
    if (!sigsetjmp(before_the_fault, 1)) store(0x99);
    signal(SIGSEGV, SIG_DFL);
}

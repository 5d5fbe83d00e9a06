/* A thread that is pinned to a CPU, preempts it on waking, and can stop a thread by ptrace. */
#pragma once

#include "capture.h"

#include <sched.h>
#include <time.h>

enum { MAX_CPUS = CPU_SETSIZE };

struct worker {
    int cpu;
    _Atomic int state;
    _Atomic uint32_t bell;
    _Atomic int64_t sleeps_until;
    _Atomic bool is_refused;
    /* Only the worker itself uses the rest. */
    bool is_polled; /* Python looks for its results, and need not be woken */
    int sched, schedstat;
    timer_t alarm;
    struct slot *stopping;
    int64_t report_by, review_at;
};

/* threads.c */
int64_t now(void);
bool start_worker(struct worker *worker, int64_t cpu, void *(*run)(void *), void *argument);
void set_up(struct worker *worker);
void see_stop_through(struct worker *worker, struct slot *slot);
EXPORTED int capture_open(void);

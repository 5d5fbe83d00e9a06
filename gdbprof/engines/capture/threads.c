/* The capture threads. Each is pinned to a CPU, and preempts it when its own timer fires.
 *
 * A round is a list of slots, a list of CPUs and a time. Python arms a round, and reads the slots
 * once `capture_is_busy` is false. Only a slot whose thread has yet to stop outlives its round.
 * Each round also names the time of the next, so a capture thread usually wakes once for a tick.
 */
#define _GNU_SOURCE
#include "worker.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif
#define ALARM (SIGRTMAX - 3)

enum { FUTEX_WAKE_PRIVATE = 129, FUTEX_WAIT_UNTIL_PRIVATE = 137 };
enum { MAX_EXTRA_LOOKS = 64 }; /* in a round, at threads that were last seen on other CPUs */
/* Nanoseconds. */
enum { SLICE = 100000, SHORTEST_SLEEP = 20000, DELAY = 150000, PROMPT = 1000000, POLL = 2000000 };
enum { SECOND = 1000000000, REVIEW = 50000000 };
static const int64_t NO_TIME = INT64_MAX;
enum state { IDLE, ARMED, WORKING };

static struct {
    int event;
    struct worker *workers[MAX_CPUS];
    struct slot *const *slots;
    const int64_t *cpus;
    uint64_t slot_count, cpu_count;
    _Atomic int64_t at, then, remaining;
} crew = {.event = -1};

int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static struct timespec timespec_of(int64_t time) {
    return (struct timespec){time / SECOND, time % SECOND};
}

static int64_t earlier(int64_t one, int64_t other) { return one < other ? one : other; }

static void disarm_workers(void) {
    for (uint64_t index = 0; index < crew.cpu_count; index++) {
        int expected = ARMED;
        if (atomic_compare_exchange_strong(&crew.workers[crew.cpus[index]]->state, &expected, IDLE))
            atomic_fetch_sub(&crew.remaining, 1);
    }
}

static void report(struct worker *worker) {
    worker->report_by = NO_TIME;
    atomic_store(&worker->state, IDLE);
    if (atomic_fetch_sub(&crew.remaining, 1) == 1)
        eventfd_write(crew.event, 1);
}

/* The nanoseconds for which the worker has waited for its CPU so far. */
static int64_t time_waited(const struct worker *worker) {
    char text[64] = "";
    if (worker->schedstat < 0 || pread(worker->schedstat, text, sizeof text - 1, 0) <= 0)
        return 0;
    const char *second = strchr(text, ' ');
    return second ? strtoll(second, NULL, 10) : 0;
}

static void run_round(struct worker *worker, int64_t waited_before) {
    int64_t began = now(), sleeps;
    struct observer observer = {worker->cpu, read_last_switch(worker->sched, &sleeps),
                                time_waited(worker) - waited_before};
    bool looks_at_all = crew.slot_count * (crew.cpu_count - 1) <= MAX_EXTRA_LOOKS;
    struct slot *taken = NULL;
    if (sched_getcpu() != worker->cpu) /* a cpuset keeps it off that CPU */
        atomic_store(&worker->is_refused, true);
    for (int pass = 0; pass <= looks_at_all && !atomic_load(&worker->is_refused); pass++)
        for (uint64_t index = 0; index < crew.slot_count; index++) {
            struct slot *slot = crew.slots[index];
            if ((slot->plan.cpu != worker->cpu) == pass && capture_slot(slot, &observer)) {
                slot->next = taken;
                taken = slot;
            }
        }
    int64_t ended = now();
    worker->report_by = ended;
    for (struct slot *slot = taken, *next; slot; slot = next) {
        next = slot->next;
        slot->result.held = ended - began;
        if (atomic_load(&slot->status) == STOPPING) {
            slot->next = worker->stopping;
            worker->stopping = slot;
            worker->report_by = ended + PROMPT;
            worker->review_at = ended + REVIEW;
        }
    }
    for (uint64_t index = 0; index < crew.slot_count; index++)
        if (atomic_load(&crew.slots[index]->status) == WAITING)
            return;
    disarm_workers(); /* those that have not woken yet have nothing left to do */
}

static void finish_stop(struct worker *worker, struct slot **link) {
    struct slot *slot = *link;
    *link = slot->next;
    atomic_store(&slot->status, CAPTURED);
    if (worker->is_polled)
        return;
    if (worker->report_by == NO_TIME)
        eventfd_write(crew.event, 1);
    else if (!worker->stopping)
        report(worker);
}

/* Python is woken before the thread is released. Python then takes an idle CPU, if there is one,
 * and the thread goes on where its caches are warm. */
static void serve_stop(struct worker *worker, const siginfo_t *event) {
    int64_t began = now();
    bool is_stop = event->si_code == CLD_TRAPPED;
    struct slot **link = &worker->stopping;
    while (*link && (*link)->plan.tid != event->si_pid)
        link = &(*link)->next;
    if (*link) {
        (*link)->result.is_still = false;
        if (is_stop)
            capture_stopped(*link, event->si_status);
        (*link)->result.held += now() - began;
        finish_stop(worker, link);
    }
    siginfo_t ignored;
    if (is_stop) /* pass on the signal that it was about to receive, if any */
        ptrace(PTRACE_DETACH, event->si_pid, 0, event->si_status >> 8 ? 0L : event->si_status);
    else /* hand the zombie on to its real parent */
        waitid(P_PID, (id_t)event->si_pid, &ignored, WEXITED | WNOHANG | __WALL | __WNOTHREAD);
}

/* A tracer is not told when an exec has ended or renumbered a thread. */
static void forget_vanished(struct worker *worker) {
    worker->review_at = now() + REVIEW;
    for (struct slot **link = &worker->stopping; *link;)
        if (ptrace(PTRACE_INTERRUPT, (pid_t)(*link)->plan.tid, 0, 0)) {
            (*link)->result.is_still = false;
            finish_stop(worker, link);
        } else {
            link = &(*link)->next;
        }
}

/* WNOWAIT leaves a signal in the kernel's hands, so that it is not lost if we are killed. The alarm
 * repeats, since it may fire just before the wait begins. */
static bool await_stop(struct worker *worker, int64_t until) {
    int64_t wake = earlier(earlier(until, worker->report_by), now() + POLL);
    siginfo_t event;
    timer_settime(worker->alarm, TIMER_ABSTIME,
                  &(struct itimerspec){timespec_of(PROMPT), timespec_of(wake)}, NULL);
    int failure = waitid(P_ALL, 0, &event, WEXITED | WNOWAIT | __WALL | __WNOTHREAD) ? errno : 0;
    timer_settime(worker->alarm, 0, &(struct itimerspec){{0, 0}, {0, 0}}, NULL);
    if (!failure)
        serve_stop(worker, &event);
    else if (failure != EINTR || now() > worker->review_at)
        forget_vanished(worker);
    return failure == EINTR && now() >= until;
}

/* Wait until a thread that was asked to stop has been copied and released, or has vanished. */
void see_stop_through(struct worker *worker, struct slot *slot) {
    slot->next = NULL;
    worker->stopping = slot;
    worker->review_at = now() + REVIEW;
    while (worker->stopping)
        await_stop(worker, NO_TIME);
}

/* True if the worker's own timer has woken it at that time. */
static bool sleep_until(struct worker *worker, int64_t until, uint32_t bell) {
    if (worker->stopping)
        return await_stop(worker, until);
    struct timespec time = timespec_of(until);
    return syscall(SYS_futex, &worker->bell, FUTEX_WAIT_UNTIL_PRIVATE, bell,
                   until == NO_TIME ? NULL : &time, NULL, UINT32_MAX) &&
           errno == ETIMEDOUT;
}

/* A real-time thread always preempts. Without that right, a short slice does from Linux 6.12. */
static bool become_real_time(void) {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice, deadline, period;
    } wanted = {.size = sizeof wanted, .policy = SCHED_FIFO, .priority = 1};
    if (!syscall(SYS_sched_setattr, 0, &wanted, 0))
        return true;
    syscall(SYS_sched_getattr, 0, &wanted, sizeof wanted, 0); /* for its nice value */
    wanted.policy = SCHED_OTHER;
    wanted.flags = wanted.priority = 0;
    wanted.slice = SLICE;
    syscall(SYS_sched_setattr, 0, &wanted, 0);
    return false;
}

void set_up(struct worker *worker) {
    cpu_set_t cpus;
    sigset_t signals;
    struct sigevent alarm = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = ALARM};
    alarm.sigev_notify_thread_id = (pid_t)syscall(SYS_gettid);
    sigemptyset(&signals);
    sigaddset(&signals, ALARM);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    prctl(PR_SET_NAME, "gdbprof-capture");
    prctl(PR_SET_TIMERSLACK, 1L);
    worker->sched = open("/proc/thread-self/sched", O_RDONLY | O_CLOEXEC);
    worker->schedstat =
        become_real_time() ? -1 : open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    CPU_ZERO(&cpus);
    CPU_SET((size_t)worker->cpu, &cpus);
    if (timer_create(CLOCK_MONOTONIC, &alarm, &worker->alarm) ||
        sched_setaffinity(0, sizeof cpus, &cpus))
        atomic_store(&worker->is_refused, true);
}

static void *work(void *argument) {
    struct worker *worker = argument;
    set_up(worker);
    for (int64_t expected = NO_TIME;;) {
        if (now() >= worker->report_by)
            report(worker);
        uint32_t bell = atomic_load(&worker->bell);
        int64_t waited = time_waited(worker);
        atomic_store(&worker->sleeps_until, expected);
        int64_t until = expected;
        if (atomic_load(&worker->state) == ARMED) {
            /* Only a wake-up by its own timer is at a moment that the target cannot influence. */
            until = atomic_load(&crew.at);
            until = until < now() + SHORTEST_SLEEP ? now() + DELAY : until;
        }
        if (!sleep_until(worker, until, bell))
            continue;
        int armed = ARMED;
        expected = atomic_load(&crew.then);
        if (atomic_load(&crew.at) > until)
            expected = NO_TIME;
        else if (atomic_compare_exchange_strong(&worker->state, &armed, WORKING))
            run_round(worker, waited);
        expected = expected > now() ? expected : NO_TIME;
    }
    return NULL;
}

static void on_alarm(int number) { (void)number; }

/* Returns a descriptor that is readable when a round or a late stop has ended, or -1. */
EXPORTED int capture_open(void) {
    if (crew.event < 0 && !sigaction(ALARM, &(struct sigaction){.sa_handler = on_alarm}, NULL))
        crew.event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return crew.event;
}

/* The new thread has all signals blocked, and must call `set_up` first. */
bool start_worker(struct worker *worker, int64_t cpu, void *(*run)(void *), void *argument) {
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all, before;
    worker->cpu = (int)cpu;
    worker->sleeps_until = worker->report_by = NO_TIME;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return !failure;
}

/* Start that CPU's capture thread if it has none. False if no thread can run there. */
EXPORTED bool capture_reaches(int64_t cpu) {
    if (cpu < 0 || cpu >= MAX_CPUS)
        return false;
    struct worker *worker = crew.workers[cpu];
    if (!worker && (worker = crew.workers[cpu] = calloc(1, sizeof *worker)) &&
        !start_worker(worker, cpu, work, worker))
        atomic_store(&worker->is_refused, true);
    return worker && !atomic_load(&worker->is_refused);
}

/* Both lists must stay as they are until the round has ended. `capture_reaches` must have accepted
 * each CPU. The times are on the monotonic clock, in nanoseconds. */
EXPORTED void capture_arm(struct slot *const *slots, uint64_t slot_count, const int64_t *cpus,
                          uint64_t cpu_count, int64_t at, int64_t then) {
    crew.slots = slots;
    crew.slot_count = slot_count;
    crew.cpus = cpus;
    crew.cpu_count = cpu_count;
    for (uint64_t index = 0; index < slot_count; index++)
        atomic_store(&slots[index]->status, WAITING);
    atomic_store(&crew.at, at);
    atomic_store(&crew.then, then);
    atomic_store(&crew.remaining, (int64_t)cpu_count);
    for (uint64_t index = 0; index < cpu_count; index++) {
        struct worker *worker = crew.workers[cpus[index]];
        atomic_store(&worker->state, ARMED);
        if (atomic_load(&worker->sleeps_until) != at) {
            atomic_fetch_add(&worker->bell, 1);
            syscall(SYS_futex, &worker->bell, FUTEX_WAKE_PRIVATE, 1);
        }
    }
}

/* Call off the part of a round that has not begun. */
EXPORTED void capture_disarm(void) {
    if (atomic_load(&crew.remaining))
        disarm_workers();
}

EXPORTED bool capture_is_busy(void) { return atomic_load(&crew.remaining) != 0; }

/* Reading the status through here also makes the rest of the slot visible to the caller. */
EXPORTED int64_t capture_status(const struct slot *slot) { return atomic_load(&slot->status); }

/* Look at one thread through /proc, get its registers, and copy it while it is off its CPU. */
#define _GNU_SOURCE
#include "capture.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <unistd.h>

enum { DATA_HEAD = 1024, RECORD_SAMPLE = 9, RECORD_SWITCH = 14, SWITCH_OUT = 1 << 13 };
enum { STAT_CPU_FIELD = 36, SAME_SWITCH = 1500 /* nanoseconds */ };

static bool read_text(int64_t fd, char *text, size_t room) {
    ssize_t size = pread((int)fd, text, room - 1, 0);
    text[size > 0 ? size : 0] = 0;
    if (!size)
        errno = ESRCH;
    return size > 0;
}

static const char *value_of(const char *text, const char *name) {
    const char *found = strstr(text, name);
    found = found ? strchr(found, ':') : NULL;
    return found ? found + 1 : NULL;
}

/* When a thread last got or left a CPU, in nanoseconds on that CPU's clock, or -1. */
int64_t read_last_switch(int64_t sched, int64_t *sleeps) {
    char text[4096], *fraction;
    if (sched < 0 || !read_text(sched, text, sizeof text))
        return -1;
    const char *start = value_of(text, "\nse.exec_start ");
    const char *voluntary = value_of(text, "\nnr_voluntary_switches ");
    if (!start || !voluntary)
        return -1;
    *sleeps = strtoll(voluntary, NULL, 10);
    uint64_t milliseconds = strtoull(start, &fraction, 10);
    if (*fraction != '.')
        return -1;
    return (int64_t)((milliseconds * 1000000 + strtoull(fraction + 1, NULL, 10)) & INT64_MAX);
}

static bool is_on_cpu(const struct plan *plan, int64_t cpu, bool is_runnable) {
    char text[2048];
    const char *field = read_text(plan->stat, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!field || !field[1] || (is_runnable && field[2] != 'R'))
        return false;
    for (int index = 0; field && index <= STAT_CPU_FIELD; index++)
        field = strchr(field + 1, ' ');
    return field && strtoll(field, NULL, 10) == cpu;
}

/* A sleeper's line ends with its stack pointer and its program counter. */
static uint64_t sp_in_line(const char *line) {
    const char *last = strrchr(line, ' ');
    const char *before = last ? memrchr(line, ' ', (size_t)(last - line)) : NULL;
    return before ? strtoull(before, NULL, 16) : 0;
}

/* Copy the newest records of the thread's perf event. Returns the stack pointer in them, or 0. */
static uint64_t copy_switch(struct slot *slot) {
    const struct plan *plan = &slot->plan;
    struct result *result = &slot->result;
    struct {
        uint32_t kind;
        uint16_t flags, size;
    } out, sample;
    if (!plan->ring)
        return 0;
    const _Atomic uint64_t *head = (const void *)(plan->ring + DATA_HEAD);
    uint64_t before = atomic_load(head), start = before % plan->ring_page, sp;
    uint64_t room = sizeof result->switch_record, first = plan->ring_page - start;
    first = first < room ? first : room;
    memcpy(result->switch_record, plan->ring + plan->ring_page + start, first);
    memcpy(result->switch_record + first, plan->ring + plan->ring_page, room - first);
    atomic_thread_fence(memory_order_acquire);
    memcpy(&out, result->switch_record, sizeof out);
    if (before != atomic_load(head) || out.kind != RECORD_SWITCH || !(out.flags & SWITCH_OUT) ||
        out.size > room - sizeof sample)
        return 0;
    memcpy(&sample, result->switch_record + out.size, sizeof sample);
    uint64_t end = (uint64_t)out.size + sample.size;
    if (sample.kind != RECORD_SAMPLE || end > room || sample.size < plan->sp_from_end ||
        plan->sp_from_end < sizeof sp)
        return 0;
    result->switch_size = end;
    memcpy(&sp, result->switch_record + end - plan->sp_from_end, sizeof sp);
    return sp;
}

static bool has_not_run(const struct slot *slot) {
    char runs[sizeof slot->result.runs];
    return read_text(slot->plan.schedstat, runs, sizeof runs) && !strcmp(runs, slot->result.runs);
}

/* Seizing sends no signal, so the kernel resumes the thread if we are killed. */
static bool interrupt(struct slot *slot) {
    pid_t tid = (pid_t)slot->plan.tid;
    if (ptrace(PTRACE_SEIZE, tid, 0, 0))
        return false;
    if (ptrace(PTRACE_INTERRUPT, tid, 0, 0)) /* an exec may have given it the process's id */
        ptrace(PTRACE_INTERRUPT, (pid_t)slot->plan.pid, 0, 0);
    return true;
}

static bool claim(struct slot *slot, enum status status) {
    int64_t expected = WAITING;
    return atomic_compare_exchange_strong(&slot->status, &expected, status);
}

/* Returns true if this observer has taken the slot. It leaves a thread that runs on another CPU. */
bool capture_slot(struct slot *slot, const struct observer *observer) {
    const struct plan *plan = &slot->plan;
    struct result *result = &slot->result;
    char runs[sizeof result->runs], line[sizeof result->line];
    if (atomic_load(&slot->status) != WAITING)
        return false;
    if (!read_text(plan->schedstat, runs, sizeof runs) ||
        !read_text(plan->syscall, line, sizeof line)) {
        int error = errno;
        if (claim(slot, FAILED))
            result->error = error;
        return false;
    }
    if (line[0] == 'r')
        line[0] = 0;
    if (!strcmp(runs, plan->known_runs) && !strcmp(line, plan->known_line)) {
        claim(slot, UNMOVED);
        return false;
    }
    int64_t sleeps = -1, theirs = read_last_switch(plan->sched, &sleeps);
    int64_t gap = theirs < 0 || observer->last_switch < 0 ? -1
                                                          : llabs(theirs - observer->last_switch);
    bool is_near = observer->cpu >= 0, is_asleep = line[0];
    bool is_here = is_near && (!is_asleep || (0 <= gap && gap <= SAME_SWITCH)) &&
                   (gap == 0 || is_on_cpu(plan, observer->cpu, !is_asleep));
    if ((is_near && !is_asleep && !is_here) || !claim(slot, CLAIMED))
        return false;
    memcpy(result->runs, runs, sizeof runs);
    memcpy(result->line, line, sizeof line);
    result->cpu = observer->cpu;
    result->delay = observer->delay;
    result->is_here = is_here;
    result->gap = gap;
    result->sleeps = sleeps;
    result->switch_size = result->was_stopped = 0;
    result->held = 0;

    uint64_t sp = copy_switch(slot);
    sp = is_asleep ? sp_in_line(line) : sp;
    const struct guard *guard = &plan->guard;
    bool wants_stop = is_here && !is_asleep && !sp && guard->may_stop;
    bool is_harmless_anywhere = !guard->hazard_count && sleeps <= guard->sleeps;
    bool is_stopping = wants_stop && is_harmless_anywhere && interrupt(slot);
    if (!is_stopping) {
        copy_memory(slot, sp);
        bool is_harmless = wants_stop && !is_harmless_anywhere && guard_allows(slot);
        result->is_still = has_not_run(slot);
        is_stopping = is_harmless && result->is_still && interrupt(slot);
    }
    atomic_store(&slot->status, is_stopping ? STOPPING : CAPTURED);
    return true;
}

static bool has_pending_signal(pid_t tid) {
    struct {
        uint64_t offset;
        uint32_t is_shared, count;
    } query = {0, 0, 1};
    siginfo_t details;
    for (; query.is_shared < 2; query.is_shared++)
        if (ptrace(PTRACE_PEEKSIGINFO, tid, &query, &details) > 0)
            return true;
    return false;
}

/* Copy a thread that has come to its stop. `code` is the status that waitid gave. */
void capture_stopped(struct slot *slot, int code) {
    const struct plan *plan = &slot->plan;
    struct result *result = &slot->result;
    pid_t tid = (pid_t)plan->tid;
    result->register_count = 0;
    result->is_still = false;
    for (int index = 0; index < MAX_SETS && plan->sets[index].count; index++) {
        uint64_t size = plan->sets[index].count * sizeof *result->registers;
        struct iovec into = {result->registers + result->register_count, size};
        if (ptrace(PTRACE_GETREGSET, tid, plan->sets[index].kind, &into) || into.iov_len != size)
            return; /* it has been killed, or runs 32-bit code */
        result->register_count += plan->sets[index].count;
    }
    bool is_event = code >> 8;
    result->is_job_stop = is_event && (code & 0xFF) != SIGTRAP;
    result->has_signal = !is_event || (result->registers[plan->result_index] == (uint64_t)-EINTR &&
                                       has_pending_signal(tid));
    copy_memory(slot, result->registers[plan->sp_index]);
    result->was_stopped = true;
    result->is_still = true;
}

/* Capture one thread at once, in the calling thread. Only a capture thread can serve a stop. */
EXPORTED void capture_now(struct slot *slot, int64_t cpu, int64_t last_switch) {
    int64_t may_stop = slot->plan.guard.may_stop;
    slot->plan.guard.may_stop = false;
    atomic_store(&slot->status, WAITING);
    capture_slot(slot, &(struct observer){.cpu = cpu, .last_switch = last_switch});
    slot->plan.guard.may_stop = may_stop;
}

/* Lets the binding refuse a library that was built from other sources. */
EXPORTED uint64_t capture_signature(void) { return (uint64_t)VERSION << 32 | sizeof(struct slot); }

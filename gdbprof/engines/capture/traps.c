/* Capture a thread at a sampled page fault, or when Python has seen its process grow.
 *
 * Each CPU has a second pinned thread for this, which sleeps on that CPU's perf ring. The sample's
 * wake-up preempts the faulting thread before it runs its instruction again. A trap is a slot that
 * Python has set for one thread. Nothing here wakes Python, which polls the traps.
 */
#define _GNU_SOURCE
#include "worker.h"

#include <linux/perf_event.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { MAX_TRAPS = 1024, TID_IN_SAMPLE = 12 };
/* Python owns a trap that is EMPTY or FULL. */
enum trap_state { EMPTY, SET, SPRUNG, FULL };

struct trap {
    _Atomic int64_t state, tid;
    struct slot *slot;
    int64_t statm, cpu, time, sample_size, sizes_size;
    uint8_t sample[512];
    char sizes[128];
};

struct catcher {
    struct worker worker;
    int bell, ring_fd;
    struct perf_event_mmap_page *ring;
    struct trap *_Atomic asked;
};

static struct trap traps[MAX_TRAPS];
static struct catcher *catchers[MAX_CPUS];
static _Atomic int64_t trap_count, sample_count;

static bool move(struct trap *trap, enum trap_state from, enum trap_state to) {
    int64_t expected = from;
    return atomic_compare_exchange_strong(&trap->state, &expected, to);
}

static void spring(struct catcher *catcher, struct trap *trap, int64_t began) {
    struct worker *worker = &catcher->worker;
    struct slot *slot = trap->slot;
    struct observer observer = {.cpu = worker->cpu, .last_switch = -1};
    trap->sizes_size = pread((int)trap->statm, trap->sizes, sizeof trap->sizes, 0);
    trap->time = now();
    trap->cpu = worker->cpu;
    atomic_store(&slot->status, WAITING);
    if (capture_slot(slot, &observer)) {
        slot->result.held = now() - began;
        if (atomic_load(&slot->status) == STOPPING)
            see_stop_through(worker, slot);
    }
    atomic_store(&trap->state, FULL);
}

static void copy_from_ring(const struct catcher *catcher, uint64_t at, void *into, uint64_t size) {
    const struct perf_event_mmap_page *ring = catcher->ring;
    const uint8_t *data = (const uint8_t *)ring + ring->data_offset;
    uint64_t start = at % ring->data_size, first = ring->data_size - start;
    first = first < size ? first : size;
    memcpy(into, data + start, first);
    memcpy((uint8_t *)into + first, data, size - first);
}

/* Empty the ring. Only the newest sample can be of a thread that is still at its fault. */
static uint64_t newest_sample(struct catcher *catcher, uint8_t *sample, uint64_t room) {
    struct perf_event_mmap_page *ring = catcher->ring;
    uint64_t head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE), size = 0;
    struct perf_event_header header;
    for (uint64_t at = ring->data_tail; at < head; at += header.size) {
        copy_from_ring(catcher, at, &header, sizeof header);
        if (header.size < sizeof header)
            break;
        if (header.type == PERF_RECORD_SAMPLE && header.size <= room) {
            copy_from_ring(catcher, at, sample, size = header.size);
            atomic_fetch_add(&sample_count, 1);
        }
    }
    __atomic_store_n(&ring->data_tail, head, __ATOMIC_RELEASE);
    return size;
}

static void catch_fault(struct catcher *catcher, int64_t began) {
    uint8_t sample[sizeof traps->sample];
    uint64_t size = newest_sample(catcher, sample, sizeof sample);
    uint32_t tid;
    if (size < TID_IN_SAMPLE + sizeof tid)
        return;
    memcpy(&tid, sample + TID_IN_SAMPLE, sizeof tid);
    for (struct trap *trap = traps; trap < traps + atomic_load(&trap_count); trap++)
        if (atomic_load(&trap->tid) == tid && move(trap, SET, SPRUNG)) {
            if (atomic_load(&trap->tid) != tid) { /* Python has just given it to another thread */
                atomic_store(&trap->state, SET);
                continue;
            }
            memcpy(trap->sample, sample, size);
            trap->sample_size = (int64_t)size;
            spring(catcher, trap, began);
            return;
        }
}

static void *catch(void *argument) {
    struct catcher *catcher = argument;
    struct pollfd awaited[] = {{catcher->bell, POLLIN, 0}, {catcher->ring_fd, POLLIN, 0}};
    set_up(&catcher->worker);
    for (;;) {
        eventfd_t rings;
        if (poll(awaited, 2, -1) < 0)
            continue;
        if (awaited[1].revents & ~POLLIN)
            awaited[1].fd = -1;
        if (awaited[1].revents & POLLIN)
            catch_fault(catcher, now());
        if (awaited[0].revents && !eventfd_read(catcher->bell, &rings)) {
            struct trap *asked = atomic_exchange(&catcher->asked, NULL);
            if (asked)
                spring(catcher, asked, now());
        }
    }
    return NULL;
}

/* Start that CPU's thread. `ring` is null, and `ring_fd` is -1, if faults are not sampled. */
EXPORTED bool traps_start(int64_t cpu, void *ring, int64_t ring_fd) {
    if (cpu < 0 || cpu >= MAX_CPUS || catchers[cpu] || capture_open() < 0)
        return false;
    struct catcher *catcher = calloc(1, sizeof *catcher);
    if (!catcher)
        return false;
    catcher->worker.is_polled = true;
    catcher->ring = ring;
    catcher->ring_fd = (int)ring_fd;
    catcher->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (catcher->bell < 0 || !start_worker(&catcher->worker, cpu, catch, catcher)) {
        close(catcher->bell);
        free(catcher);
        return false;
    }
    catchers[cpu] = catcher;
    return true;
}

/* The trap of that number, or null if there are not so many. */
EXPORTED struct trap *traps_get(int64_t number, uint64_t size) {
    if (number < 0 || number >= MAX_TRAPS || size != sizeof *traps)
        return NULL;
    if (number >= atomic_load(&trap_count))
        atomic_store(&trap_count, number + 1);
    return &traps[number];
}

/* Change a trap's state if it is `from`. This also orders the accesses to the rest of the trap. */
EXPORTED bool traps_move(struct trap *trap, int64_t from, int64_t to) {
    return move(trap, (enum trap_state)from, (enum trap_state)to);
}

/* Have a trap that is set sprung at once, on that CPU. */
EXPORTED bool traps_spring(struct trap *trap, int64_t cpu) {
    struct catcher *catcher = cpu >= 0 && cpu < MAX_CPUS ? catchers[cpu] : NULL;
    if (!catcher || atomic_load(&catcher->worker.is_refused) || atomic_load(&catcher->asked) ||
        !move(trap, SET, SPRUNG))
        return false;
    trap->sample_size = 0;
    atomic_store(&catcher->asked, trap);
    eventfd_write(catcher->bell, 1);
    return true;
}

/* The faults that were sampled since the last call, whether a trap was set for them or not. */
EXPORTED int64_t traps_take_sample_count(void) { return atomic_exchange(&sample_count, 0); }

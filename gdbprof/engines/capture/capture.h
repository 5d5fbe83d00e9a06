/* The capture library copies a thread by a plan. It knows offsets, and nothing of CPython.
 *
 * plan.py explains each part of a plan, and library.py mirrors these structures. Every scalar
 * member is 64 bits wide, so that neither side has padding to get wrong.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

enum { VERSION = 2, PAGE = 4096, MAX_HEADS = 4, MAX_MEMBERS = 4, MAX_SETS = 2, MAX_TESTS = 2 };
/* The low bits of a page's address say why the page has no content. */
enum { UNREADABLE = 1, SKIPPED = 2 };
enum status { WAITING, CLAIMED, STOPPING, CAPTURED, UNMOVED, FAILED };

struct span {
    uint64_t start, size;
};

struct chain {
    uint64_t heads[MAX_HEADS];
    int64_t hop, hop_link;
    uint64_t start, size, link, code, position, position_size, flag, skipped_flags;
    uint64_t code_mask, limit, code_size, members[MAX_MEMBERS], length;
    const uint64_t *settled;
    uint64_t settled_count;
};

struct comparison {
    uint64_t address, size, value;
};

struct place {
    uint64_t holds_gil, code, position;
};

struct hazard {
    struct place place;
    uint64_t depth, address, word;
};

struct guard {
    int64_t may_stop, sleeps;
    struct comparison gil[MAX_TESTS];
    const struct hazard *hazards;
    uint64_t hazard_count;
    const struct place *cleared;
    uint64_t cleared_count;
};

struct register_set {
    uint64_t kind, count;
};

struct plan {
    int64_t pid, tid, cpu;
    int64_t schedstat, syscall, stat, sched; /* descriptors; `sched` may be -1 */
    const uint8_t *ring;
    uint64_t ring_page, sp_from_end;
    struct register_set sets[MAX_SETS];
    uint64_t sp_index, result_index;
    uint64_t wants_stack, stack_low, stack_high, thread_pointer, red_zone, max_stack, foreign_stack;
    const struct span *spans;
    uint64_t span_count;
    struct chain chain;
    struct guard guard;
    char known_runs[64], known_line[256];
};

struct result {
    int64_t error, cpu, is_here, gap, delay, sleeps, is_still, held;
    struct place place;
    uint64_t depth, page_count, is_full;
    uint64_t was_stopped, is_job_stop, has_signal, register_count, registers[64];
    uint64_t switch_size;
    uint8_t switch_record[1024];
    char runs[64], line[256];
};

/* One thread's plan, with room for its result. */
struct slot {
    _Atomic int64_t status;
    struct plan plan;
    struct result result;
    uint64_t capacity; /* pages; a power of two */
    uint64_t *addresses;
    uint32_t *table; /* a hash table of twice the capacity, from an address to its page */
    uint8_t *pages;
    uint64_t unread; /* the first page that is queued and not yet read */
    struct slot *next;
};

/* The thread that looks, just after it has woken. */
struct observer {
    int64_t cpu; /* or -1, for a look from afar */
    int64_t last_switch, delay;
};

/* copy.c */
void copy_memory(struct slot *slot, uint64_t sp);
bool read_value(struct slot *slot, uint64_t address, uint64_t size, uint64_t *value);
bool guard_allows(struct slot *slot);

/* look.c */
int64_t read_last_switch(int64_t sched, int64_t *sleeps);
bool capture_slot(struct slot *slot, const struct observer *observer);
void capture_stopped(struct slot *slot, int code);

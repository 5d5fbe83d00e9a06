/* Copy the pages that a plan leads to. Every value that comes from the target is untrusted. */
#define _GNU_SOURCE
#include "capture.h"

#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

enum { MAX_RUNS = 256, HEADER = 96, LONGEST_MEMBER = 1 << 16 };
static const uint64_t PAGE_MASK = ~(uint64_t)(PAGE - 1), ADDRESS_LIMIT = (uint64_t)1 << 56;

static uint32_t *entry_for(const struct slot *slot, uint64_t page) {
    uint64_t mask = 2 * slot->capacity - 1, at = (page / PAGE * 0x9E3779B97F4A7C15u) >> 32 & mask;
    while (slot->table[at] && (slot->addresses[slot->table[at] - 1] & PAGE_MASK) != page)
        at = (at + 1) & mask;
    return &slot->table[at];
}

static void queue_range(struct slot *slot, uint64_t start, uint64_t size) {
    struct result *result = &slot->result;
    if (start >= ADDRESS_LIMIT || size >= ADDRESS_LIMIT || !size)
        return;
    for (uint64_t page = start & PAGE_MASK; page < start + size; page += PAGE) {
        uint32_t *entry = entry_for(slot, page);
        if (*entry)
            continue;
        if (result->page_count == slot->capacity) {
            result->is_full = true;
            return;
        }
        slot->addresses[result->page_count++] = page;
        *entry = (uint32_t)result->page_count;
    }
}

/* Mark the page at which a read has failed. After two such pages in a row, skip their run. */
static void pass_over_failure(struct slot *slot) {
    uint64_t *addresses = slot->addresses, at = slot->unread, page = addresses[at];
    bool is_second = at && addresses[at - 1] == ((page - PAGE) | UNREADABLE);
    addresses[at++] |= UNREADABLE;
    while (is_second && at < slot->result.page_count && addresses[at] == (page += PAGE))
        addresses[at++] |= SKIPPED;
    slot->unread = at;
}

static void read_queued(struct slot *slot) {
    while (slot->unread < slot->result.page_count) {
        struct iovec runs[MAX_RUNS];
        uint64_t count = 0, end = 0, at = slot->unread;
        for (; at < slot->result.page_count; at++) {
            uint64_t page = slot->addresses[at];
            if (count && page == end)
                runs[count - 1].iov_len += PAGE;
            else if (count < MAX_RUNS)
                runs[count++] = (struct iovec){(void *)page, PAGE};
            else
                break;
            end = page + PAGE;
        }
        struct iovec into = {slot->pages + slot->unread * PAGE, (at - slot->unread) * PAGE};
        ssize_t size = process_vm_readv((pid_t)slot->plan.tid, &into, 1, runs, count, 0);
        slot->unread += size > 0 ? (uint64_t)size / PAGE : 0;
        if (slot->unread < at)
            pass_over_failure(slot);
    }
}

/* Read a little-endian number of up to eight bytes, and keep the pages that hold it. */
bool read_value(struct slot *slot, uint64_t address, uint64_t size, uint64_t *value) {
    *value = 0;
    if (size > sizeof *value || address >= ADDRESS_LIMIT)
        return false;
    queue_range(slot, address, size);
    read_queued(slot);
    for (uint64_t done = 0, part; done < size; done += part) {
        uint64_t offset = (address + done) % PAGE, page = address + done - offset;
        uint64_t number = *entry_for(slot, page);
        if (!number || slot->addresses[number - 1] != page)
            return false;
        part = size - done < PAGE - offset ? size - done : PAGE - offset;
        memcpy((char *)value + done, slot->pages + (number - 1) * PAGE + offset, part);
    }
    return true;
}

/* Unreadable memory counts as a null pointer, which ends a walk. */
static uint64_t word_at(struct slot *slot, uint64_t address) {
    uint64_t word;
    return read_value(slot, address, sizeof word, &word) ? word : 0;
}

static int compare_words(const void *first, const void *second) {
    uint64_t one = *(const uint64_t *)first, other = *(const uint64_t *)second;
    return (one > other) - (one < other);
}

/* A code object may be freed as soon as the thread resumes, and so may its strings. */
static void copy_code(struct slot *slot, uint64_t code) {
    const struct chain *chain = &slot->plan.chain;
    if (!code || (chain->settled_count && bsearch(&code, chain->settled, chain->settled_count,
                                                  sizeof code, compare_words)))
        return;
    queue_range(slot, code, chain->code_size);
    for (int index = 0; index < MAX_MEMBERS && chain->members[index]; index++) {
        uint64_t member = word_at(slot, code + chain->members[index]);
        uint64_t length = member ? word_at(slot, member + chain->length) : LONGEST_MEMBER;
        if (length < LONGEST_MEMBER)
            queue_range(slot, member, HEADER + length);
    }
}

/* Brent's method: a walk has a cycle if it returns to where it was at the last power of two. */
static bool is_cycle(uint64_t address, uint64_t steps, uint64_t *mark) {
    if (address == *mark)
        return true;
    if (!(steps & (steps - 1)))
        *mark = address;
    return false;
}

static uint64_t innermost_frame(struct slot *slot, uint64_t head) {
    const struct chain *chain = &slot->plan.chain;
    uint64_t first = word_at(slot, head), mark = 0;
    if (chain->hop < 0 || !first)
        return first;
    for (uint64_t at = first, steps = 0; at && steps < chain->limit; steps++) {
        if (is_cycle(at, steps, &mark))
            break;
        queue_range(slot, at + (uint64_t)chain->hop, sizeof at);
        at = word_at(slot, at + (uint64_t)chain->hop_link);
    }
    return word_at(slot, first + (uint64_t)chain->hop);
}

static void copy_chain(struct slot *slot, uint64_t head) {
    const struct chain *chain = &slot->plan.chain;
    struct result *result = &slot->result;
    uint64_t frame = innermost_frame(slot, head), mark = 0, last_code = 0;
    for (uint64_t steps = 0; frame && steps < chain->limit; steps++) {
        uint64_t code, flag;
        if (is_cycle(frame, steps, &mark))
            break;
        queue_range(slot, frame + chain->start, chain->size);
        if (!read_value(slot, frame + chain->code, sizeof code, &code))
            break;
        if (!result->depth++) {
            result->place.code = code;
            read_value(slot, frame + chain->position, chain->position_size,
                       &result->place.position);
        }
        read_value(slot, frame + chain->flag, 1, &flag);
        if (code != last_code && !(flag < 64 && chain->skipped_flags >> flag & 1)) {
            copy_code(slot, code & chain->code_mask);
            last_code = code;
        }
        frame = word_at(slot, frame + chain->link);
    }
}

static void queue_stack(struct slot *slot, uint64_t sp) {
    const struct plan *plan = &slot->plan;
    uint64_t size = plan->foreign_stack;
    if (plan->stack_low <= sp && sp < plan->stack_high)
        size = plan->stack_high - sp;
    else if (sp < plan->thread_pointer && plan->thread_pointer - sp < plan->max_stack)
        size = plan->thread_pointer - sp;
    size = size < plan->max_stack ? size : plan->max_stack;
    queue_range(slot, sp - plan->red_zone, size + plan->red_zone);
}

/* `sp` is zero if the thread's registers are not known. */
void copy_memory(struct slot *slot, uint64_t sp) {
    const struct plan *plan = &slot->plan;
    struct result *result = &slot->result;
    result->page_count = result->depth = result->is_full = slot->unread = 0;
    result->place = (struct place){0};
    memset(slot->table, 0, 2 * slot->capacity * sizeof *slot->table);
    for (uint64_t index = 0; index < plan->span_count; index++)
        queue_range(slot, plan->spans[index].start, plan->spans[index].size);
    if (sp && plan->wants_stack)
        queue_stack(slot, sp);
    for (int index = 0; index < MAX_HEADS && plan->chain.heads[index]; index++)
        copy_chain(slot, plan->chain.heads[index]);
    result->place.holds_gil = plan->guard.gil[0].address != 0;
    for (int index = 0; index < MAX_TESTS && plan->guard.gil[index].address; index++) {
        const struct comparison *test = &plan->guard.gil[index];
        uint64_t value;
        if (!read_value(slot, test->address, test->size, &value) || value != test->value)
            result->place.holds_gil = false;
    }
    read_queued(slot);
}

/* True if a stop cannot cut a system call short. This mirrors `Guard.allows` in plan.py. */
bool guard_allows(struct slot *slot) {
    const struct guard *guard = &slot->plan.guard;
    const struct result *result = &slot->result;
    bool is_known = false, is_known_depth = false;
    for (uint64_t index = 0; index < guard->hazard_count; index++) {
        const struct hazard *hazard = &guard->hazards[index];
        if (memcmp(&hazard->place, &result->place, sizeof result->place))
            continue;
        is_known = true;
        if (!hazard->address)
            return false;
        if (hazard->depth == result->depth) {
            is_known_depth = true;
            if (word_at(slot, hazard->address) == hazard->word)
                return false;
        }
    }
    if (is_known)
        return is_known_depth;
    for (uint64_t index = 0; index < guard->cleared_count; index++)
        if (!memcmp(&guard->cleared[index], &result->place, sizeof result->place))
            return true;
    return result->place.holds_gil || result->sleeps <= guard->sleeps;
}

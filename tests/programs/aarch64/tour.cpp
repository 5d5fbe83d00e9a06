// One of each kind of prologue, epilogue, stub and jump, to be stepped through.
#include <alloca.h>
#include <csetjmp>
#include <cstring>
#include <ctime>
#include <unistd.h>

#define APART extern "C" __attribute__((noinline))
static volatile int sink = 100;
static thread_local volatile int local;
static std::jmp_buf landing;

APART int leaf(int n) { return n * sink; }

APART int leaf_with_frame(int n) {
    volatile int words[40];
    words[n & 31] = n;
    return words[n & 31];
}

APART int shrink_wrapped(int n) { return n < 0 ? 0 : leaf(n) + leaf(n + 1); }

APART int tail_calls(int n) { return leaf(leaf_with_frame(n)); }

APART int large(int n) {
    char bytes[70000];
    memset(bytes, n, sink);
    return leaf(bytes[n]) + 1;
}

APART int grows(int n) {
    char *bytes = static_cast<char *>(alloca(sink));
    memset(bytes, n, sink);
    return leaf(bytes[n]) + 1;
}

APART void jumper() { std::longjmp(landing, 1); }

APART void lander() {
    if (!setjmp(landing)) jumper();
}

#ifdef __cpp_exceptions
APART void thrower() {
    if (sink) throw 1;
}

APART void catcher() {
    try {
        thrower();
    } catch (int) {
    }
}
#else
APART void catcher() {}
#endif

APART void tour(void (*back)(), int throws) {
    timespec now;
    local = shrink_wrapped(-1) + shrink_wrapped(1) + tail_calls(2) + large(3) + grows(4);
    clock_getres(CLOCK_MONOTONIC, &now);  // clock_gettime would start again at each tick
    local += getppid();
    lander();
    back();
    if (throws) catcher();
    local++;
}

/* C code for Python to call through ctypes. */
volatile unsigned long total;

static inline __attribute__((always_inline)) void c_inlined(void) {
    for (int round = 0; round < 1000000; round++) total += round;
}

__attribute__((noinline)) void c_leaf(void) {
    c_inlined();
}

__attribute__((noinline)) void c_middle(void (*back)(void)) {
    back();
    total++; /* so that the call is no jump, and is followed by another line */
}

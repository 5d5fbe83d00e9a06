/* The entry points of layers.c, with the work in a function that `strip` leaves without a name. */
volatile unsigned long total;

static void c_hidden(void);

__attribute__((no_reorder)) void c_leaf(void) {
    c_hidden();
    total++;
}

/* Just after c_leaf, whose name a careless lookup would give it. */
__attribute__((noinline, no_reorder)) static void c_hidden(void) {
    for (int round = 0; round < 1000000; round++) total += round;
}

void c_middle(void (*back)(void)) {
    back();
    total++;
}

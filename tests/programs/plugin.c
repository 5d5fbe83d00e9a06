/* Compiled twice, with names of one length for NAME, to make libraries of the same shape. */
volatile unsigned long total;

__attribute__((noinline)) void NAME(long rounds) {
    for (long round = 0; round < rounds; round++) total += round;
}

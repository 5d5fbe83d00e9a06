/* Counts signals and adds up their payloads, in handlers that Python would merge. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_long counts[NSIG], payloads[NSIG];

static void on_signal(int number, siginfo_t *info, void *context) {
    counts[number]++;
    payloads[number] += info->si_value.sival_int;
    (void)!write(1, "!", 1);
}

void catch(int number) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(number, &action, 0);
}

long count(int number) { return counts[number]; }
long payload(int number) { return payloads[number]; }

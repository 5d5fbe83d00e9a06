// Moments that last one instruction, held still so that samples find them.
//
// The trap flag raises a signal after each instruction. Its handler, on an alternate stack, counts
// those that are being watched, and at the chosen one parks the thread for good.
#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <dlfcn.h>
#include <link.h>
#include <semaphore.h>
#include <unistd.h>

#define APART extern "C" __attribute__((noinline))
static volatile int sink;
static uintptr_t watched, watched_size;
static volatile int steps_left;
static std::jmp_buf landing;
static sem_t settled;

__attribute__((constructor)) static void prepare() { sem_init(&settled, 0, 0); }
APART void await_thread() { sem_wait(&settled); }

APART void dwell() {
    sem_post(&settled);
    while (sink >= 0) pause();
}

APART void on_step(int, siginfo_t *, void *context) {
    greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
    const greg_t trap_flag = 0x100;
    registers[REG_EFL] &= ~trap_flag;
    if (steps_left < 0) return;
    registers[REG_EFL] |= trap_flag;
    if (registers[REG_RIP] - watched < watched_size && steps_left-- == 0) dwell();
    sink = 0;
}

static void step_through(void (*function)(), int steps, uintptr_t start = 0, uintptr_t size = -1) {
    function();  // so that the loader has done its work
    stack_t stack = {malloc(1 << 16), 0, 1 << 16};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_step;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGTRAP, &action, nullptr);
    watched = start, watched_size = size, steps_left = steps;
    asm volatile("int3" ::: "memory");
    function();
    steps_left = -1;
    sem_post(&settled);
}

APART void thrower() {
    if (sink >= 0) throw 1;
}
APART void passer() { thrower(), sink = 1; }
APART void catcher() {
    try {
        passer();
    } catch (int) {
    }
}
APART void throws(int steps) {
    Dl_info info;
    ElfW(Sym) *symbol;
    dladdr1(dlsym(RTLD_NEXT, "_Unwind_RaiseException"), &info, (void **)&symbol, RTLD_DL_SYMENT);
    uintptr_t end = reinterpret_cast<uintptr_t>(info.dli_saddr) + symbol->st_size;
    step_through(catcher, steps, end - 200, 200);
    sink = 1;
}

APART void jumper() { std::longjmp(landing, 1); }
APART void lander() {
    if (!setjmp(landing)) jumper();
}
APART void jumps(int steps) { step_through(lander, steps), sink = 1; }

APART void importer() { sink = getppid(); }
APART void stubs(int steps) { step_through(importer, steps), sink = 1; }

APART void clocks() {
    timespec now;
    for (int i = 0; i < 100000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

// A hand-written kernel, with no unwind data and a word on the stack that looks like a caller.
asm(".text; .globl kernel; .type kernel, @function; kernel:"
    "lea 1f(%rip), %rax; push %rax; mov $1000000, %ecx; 1: dec %ecx; jnz 1b; pop %rax; ret;"
    ".size kernel, . - kernel");

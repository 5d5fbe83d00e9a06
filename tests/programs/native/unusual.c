/* Stacks that unwind data does not describe, or describes oddly. */
#include <alloca.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define FUNCTION(name, body) \
    asm(".text; .globl " #name "; .type " #name ", @function;" #name ":" body ";.size " #name ", . - " #name)
#define SPIN "mov $1000000, %ecx; 1: dec %ecx; jnz 1b;"

static volatile long sink;
void realigning(void), hidden_return(void), rounding(void), on_other_stack(void *top, void (*work)(void));

KEPT void spin(void) {
    for (int round = 0; round < 1000000; round++) sink++;
}

/* As OpenBLAS's kernels do. */
FUNCTION(realigning, "sub $16, %rsp; mov %rbx, (%rsp); mov %rsp, %rbx; sub $4000, %rsp;"
                     "and $-4096, %rsp;" SPIN "mov %rbx, %rsp; mov (%rbx), %rbx; add $16, %rsp; ret");

/* Only arithmetic that cannot be followed leads back, past a word that looks like a caller. */
FUNCTION(hidden_return, "mov %rsp, %rdx; not %rdx; push (%rsp); and $-64, %rsp; push 8(%rsp);" SPIN
                        "not %rdx; mov %rdx, %rsp; ret");

/* Its unwind data says that the entry's stack pointer is kept at (rsp & -32) + 32. */
FUNCTION(rounding, ".cfi_startproc; mov %rsp, %rdx; sub $64, %rsp; and $-32, %rsp;"
                   "mov %rdx, 32(%rsp); add $24, %rsp;"
                   ".cfi_escape 0x0f, 9, 0x77, 0, 0x09, 0xe0, 0x1a, 0x23, 32, 0x06, 0x96;"
                   ".cfi_escape 0x10, 16, 0;"
                   ".cfi_escape 0x16, 7, 2, 0x23, 8;" SPIN
                   "mov %rdx, %rsp; .cfi_def_cfa %rsp, 8; .cfi_restore 16; .cfi_restore 7; ret; .cfi_endproc");

/* As Go's asmcgocall: its unwind data knows nothing of the switch. */
FUNCTION(on_other_stack, ".cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; mov %rsp, %rbx;"
                         "mov %rdi, %rsp; call *%rsi; mov %rbx, %rsp; pop %rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc");

KEPT static void fills(void **slot) {
    slot[0] = __builtin_return_address(0);
}

KEPT static void returned(void **slot) {
    fills(slot);
    sink++;
}

KEPT void switches(void) {
    void *stack[1024] __attribute__((aligned(16)));
    returned(&stack[1001]);
    on_other_stack(&stack[1000], spin);
    sink++;
}

#define RECEIVER(name) KEPT long name(int fd, int size) { \
        char *buffer = alloca(size); \
        return read(fd, buffer, 1) + buffer[0]; \
    }
static RECEIVER(receive)
RECEIVER(receive_exported)

KEPT static long greet(int fd) {
    volatile char pad[256] = {1};
    return receive(fd, 16) + receive_exported(fd, 16) + pad[0];
}

KEPT static long fixed_frame(int fd) {
    char byte;
    return read(fd, &byte, 1) + (long)__builtin_frame_address(0);
}

/* Each sleeps for ever, over what `greet` has left on the stack. */
#define SLEEPER(name, call) KEPT void name(void) { \
        int ends[2]; \
        long (*volatile pointer)(int, int) = receive_exported; \
        sink += pipe(ends) + write(ends[1], "ab", 2) + greet(ends[0]); \
        sink += call; \
    }
SLEEPER(sleeps_after_alloca, receive(ends[0], 1024))
SLEEPER(sleeps_through_pointer, pointer(ends[0], 1024))
SLEEPER(sleeps_in_fixed_frame, fixed_frame(ends[0]))

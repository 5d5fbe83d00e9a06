/* Preloaded, it makes every file system look like one without locks. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

int fcntl(int fd, int command, ...) {
    va_list rest;
    va_start(rest, command);
    long argument = va_arg(rest, long);
    va_end(rest);
    if ((command >= F_GETLK && command <= F_SETLKW) ||
        (command >= F_OFD_GETLK && command <= F_OFD_SETLKW)) {
        errno = ENOSYS;
        return -1;
    }
    return syscall(SYS_fcntl, fd, command, argument);
}

int fcntl64(int fd, int command, ...) __attribute__((alias("fcntl")));

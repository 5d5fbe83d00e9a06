/* A program that embeds CPython and runs a script: host SCRIPT ARGUMENTS...
   With LATE defined it is not linked to it, and loads the library in $LIBPYTHON on a line of input. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int Py_BytesMain(int, char **);
volatile int requests;

__attribute__((noinline)) int host_serve(int count, char **words) {
#ifdef LATE
    puts("ready");
    fflush(stdout);
    if (!getenv("AT_ONCE")) getchar();
    if (getenv("UNUSED_LIBPYTHON") && !dlopen(getenv("UNUSED_LIBPYTHON"), RTLD_NOW)) abort();
    void *python = dlopen(getenv("LIBPYTHON"), RTLD_NOW | RTLD_GLOBAL);
    int (*Py_BytesMain)(int, char **) = dlsym(python, "Py_BytesMain");
#endif
    return Py_BytesMain(count, words) + requests;
}

int main(int count, char **words) {
    return host_serve(count, words) + requests;
}

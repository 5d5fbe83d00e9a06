/* two_pythons LIBPYTHON...: load each in turn, and have it run a busy function on its own thread. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static int count;

static void *run(void *path) {
    void *python = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    char script[200];
    snprintf(script, sizeof script,
             "def spin%d():\n    print('ready', flush=True)\n    while True: pass\nspin%d()", count,
             count);
    ((void (*)(int))dlsym(python, "Py_InitializeEx"))(0);
    ((int (*)(const char *))dlsym(python, "PyRun_SimpleString"))(script);
    return NULL;
}

int main(int argc, char **argv) {
    for (pthread_t thread; ++count < argc; getchar())
        pthread_create(&thread, NULL, run, argv[count]);
    pause();
}

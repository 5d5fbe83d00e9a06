/* C code that does with thread states what CPython does not expect. */
#include <Python.h>
#include <dlfcn.h>
#include <pthread.h>

static PyThreadState *lent;
static volatile long sink;

static void *borrower(void *function) {
    PyEval_RestoreThread(lent);
    sink += !PyObject_CallObject(function, NULL);
    return NULL;
}

/* Run the function on a new thread, with a state that this one makes. */
void lend(PyObject *function) {
    pthread_t thread;
    lent = PyThreadState_New(PyThreadState_Get()->interp);
    PyEval_SaveThread();
    pthread_create(&thread, NULL, borrower, function);
    sink += pthread_join(thread, NULL);
}

void spin(void) {
    for (int round = 0; round < 1000000; round++) sink++;
}

void spin_for_ever(volatile int *has_begun) {
    for (*has_begun = 1;;) sink++;
}

/* Run source text in another copy of libpython. */
void in_second_python(const char *path, const char *source) {
    void *python = dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
    ((void (*)(int))dlsym(python, "Py_InitializeEx"))(0);
    sink += ((int (*)(const char *))dlsym(python, "PyRun_SimpleString"))(source);
}

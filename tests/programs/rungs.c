/* The native rungs of ladder.py. A plan is None, or (next rung, its plan, is it a generator). */
#include <Python.h>

static inline __attribute__((always_inline)) PyObject *climb(PyObject *plan) {
    if (plan != Py_None) {
        PyObject *result = PyObject_CallFunctionObjArgs(
            PyTuple_GET_ITEM(plan, 0), PyTuple_GET_ITEM(plan, 1), NULL);
        if (!result) return NULL;
        if (PyTuple_GET_ITEM(plan, 2) == Py_True) {
            PyObject *item;
            while ((item = PyIter_Next(result))) Py_DECREF(item);
        }
        Py_DECREF(result);
    }
    Py_RETURN_NONE;
}

#define EACH_CALLER(X, level) X(level, c) X(level, p) X(level, g) X(level, i)
#define EACH_RUNG(X) \
    EACH_CALLER(X, 0) EACH_CALLER(X, 1) EACH_CALLER(X, 2) EACH_CALLER(X, 3) \
    EACH_CALLER(X, 4) EACH_CALLER(X, 5) EACH_CALLER(X, 6) EACH_CALLER(X, 7)
#define DEFINE(level, caller) \
    static PyObject *rung_##level##_##caller##c(PyObject *self, PyObject *plan) { \
        return climb(plan); \
    }
#define LIST(level, caller) {"rung_" #level "_" #caller "c", rung_##level##_##caller##c, METH_O},

EACH_RUNG(DEFINE)
static PyMethodDef rungs[] = {EACH_RUNG(LIST){NULL}};

#if PY_MAJOR_VERSION < 3
PyMODINIT_FUNC initrungs(void) { Py_InitModule("rungs", rungs); }
#else
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "rungs", NULL, -1, rungs};
PyMODINIT_FUNC PyInit_rungs(void) {
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
#endif

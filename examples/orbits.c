/* A numerical integrator that asks its caller for the force at each step. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>

/* Solve Kepler's equation by iteration, many more times than is needed. */
__attribute__((noinline)) static double eccentric_anomaly(double mean, double eccentricity) {
    double anomaly = mean;
    for (int round = 0; round < 4000; round++)
        anomaly = mean + eccentricity * sin(anomaly);
    return anomaly;
}

static PyObject *kepler(PyObject *module, PyObject *arguments) {
    double mean, eccentricity;
    if (!PyArg_ParseTuple(arguments, "dd", &mean, &eccentricity)) return NULL;
    return PyFloat_FromDouble(eccentric_anomaly(mean, eccentricity));
}

__attribute__((noinline)) static double drift(double position, double velocity) {
    for (int round = 0; round < 30000; round++)
        position += velocity * 1e-7 / sqrt(1 + position * position);
    return position;
}

static PyObject *integrate(PyObject *module, PyObject *arguments) {
    PyObject *force;
    int steps;
    if (!PyArg_ParseTuple(arguments, "Oi", &force, &steps)) return NULL;
    double position = 1, velocity = 0;
    for (int step = 0; step < steps; step++) {
        PyObject *pull = PyObject_CallFunction(force, "d", position);
        if (!pull) return NULL;
        velocity += 0.01 * PyFloat_AsDouble(pull);
        Py_DECREF(pull);
        position = drift(position, velocity);
    }
    return PyErr_Occurred() ? NULL : PyFloat_FromDouble(position);
}

static PyMethodDef functions[] = {
    {"kepler", kepler, METH_VARARGS, "The eccentric anomaly for a mean anomaly."},
    {"integrate", integrate, METH_VARARGS, "Follow a body through some steps of a force."},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "orbits", NULL, -1, functions};

PyMODINIT_FUNC PyInit_orbits(void) { return PyModule_Create(&definition); }

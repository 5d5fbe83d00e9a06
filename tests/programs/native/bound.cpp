// One function behind each binding library: run > work::relay > hook.
#if defined(BOOST)
#include <boost/python.hpp>
using Object = boost::python::object;
#elif defined(NANOBIND)
#include <nanobind/nanobind.h>
using Object = nanobind::object;
#else
#include <pybind11/pybind11.h>
using Object = pybind11::object;
#endif

namespace work {
__attribute__((noinline)) int relay(Object hook) {
    hook();  // @relay
    return 1;
}
}  // namespace work

#if defined(BOOST)
BOOST_PYTHON_MODULE(bound) { boost::python::def("run", work::relay); }
#elif defined(NANOBIND)
NB_MODULE(bound, module) { module.def("run", work::relay); }
#else
PYBIND11_MODULE(bound, module) { module.def("run", work::relay); }
#endif

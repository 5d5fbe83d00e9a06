// C++ whose names are hard to read. A comment `@name` marks a line for the tests.
#include <map>
#include <string>

#define APART __attribute__((noinline))
static volatile int sink;

namespace {
APART void burn() {
    for (int i = 0; i < 300000; i++) sink = i;
}
}  // namespace

namespace geo {
__attribute__((always_inline)) inline void inlined() {
    burn();  // @inlined
    sink = 1;
}

template <typename T> struct Grid {
    APART bool operator<(const Grid &) const {
        inlined();  // @less
        return sink;
    }
    APART std::string operator()(int) {
        sink = *this < *this;  // @call
        return "";
    }
};

template <typename T> APART long visit(T *) {
    auto each = [](int n) APART { sink = Grid<double>()(n).size(); };  // @lambda
    each(sink);  // @visit
    return sink;
}

APART void spread() {
#pragma omp parallel num_threads(2)
    {
        burn();
        sink = 2;
    }
    sink = 3;
}

APART void twin_a() {
    for (int i = 0; i < 400000; i++) sink = 7;
}
APART void twin_b() {
    for (int i = 0; i < 400000; i++) sink = 7;
}
}  // namespace geo

extern "C" void names() {
    sink = geo::visit<std::map<std::string, std::string>>(nullptr);  // @names
}
extern "C" void parallel() { geo::spread(), sink = 4; }
extern "C" void twins() { geo::twin_b(), sink = 5; }

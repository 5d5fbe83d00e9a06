// Waits that record no owner, for deadlocks.py. Each first function lets the GIL go and then
// needs it again; each second one is called with the GIL.
#include <mutex>
#include <pthread.h>
#include <unistd.h>

extern "C" {
int PyGILState_Ensure(void);
volatile int has_begun, is_wanted;
}

static std::once_flag table_once;
static pthread_mutex_t cache_mutex = PTHREAD_MUTEX_INITIALIZER;

static int initialise() {
    for (has_begun = 1; !is_wanted;) usleep(1000);
    return PyGILState_Ensure();
}

static void *helper(void *unused) {
    PyGILState_Ensure();
    return unused;
}

extern "C" {
int guarded() {
    is_wanted = has_begun;
    static int table = initialise();
    return table;
}

void once() {
    is_wanted = has_begun;
    std::call_once(table_once, initialise);
}

void joins() {
    pthread_t thread;
    pthread_create(&thread, nullptr, helper, nullptr);
    pthread_join(thread, nullptr);
}

void lock() {
    is_wanted = has_begun;
    pthread_mutex_lock(&cache_mutex);
    for (has_begun = 1; !is_wanted;) usleep(1000);
}
}

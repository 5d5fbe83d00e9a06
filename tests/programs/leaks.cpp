#include <map>
#include <string>

static std::map<long, std::string> sessions;

extern "C" __attribute__((noinline)) void open_sessions(long count) {
    for (long index = 0; index < count; index++)
        sessions.emplace(static_cast<long>(sessions.size()), std::string(200, 's'));
}

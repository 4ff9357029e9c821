/* When preloaded, kills its process at the KILL_AT-th step, a step being the start or the end of a
 * call that changes DuckDB or, with -DFILES, the end of one that syncs or names a file. If
 * KILL_ONCE is set, steps count only once that file exists. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_int steps;

static void step(void) {
    const char *trigger = getenv("KILL_ONCE");
    if (trigger && access(trigger, F_OK) != 0) return;
    if (++steps == atoi(getenv("KILL_AT"))) raise(SIGKILL);
}

/* Each takes up to five words, and returns a state. */
#define WRAP(name, before)                                                   \
    int wrapped_##name(long a, long b, long c, long d, long e) __asm__(#name); \
    int wrapped_##name(long a, long b, long c, long d, long e) {             \
        int (*real)(long, long, long, long, long) = dlsym(RTLD_NEXT, #name); \
        if (before) step();                                                  \
        int state = real(a, b, c, d, e);                                     \
        if (before || state == 0) step();                                    \
        return state;                                                        \
    }

#ifdef FILES
WRAP(fdatasync, 0)
WRAP(linkat, 0)
WRAP(rename, 0)
#else
WRAP(duckdb_query, 1)
WRAP(duckdb_execute_prepared, 1)
WRAP(duckdb_append_data_chunk, 1)
WRAP(duckdb_appender_flush, 1)
#endif

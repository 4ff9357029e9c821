/* Preloaded into the DuckDB example: kills it at the KILL_AT-th step, a step being the start or
 * the end of a call that changes the database. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_int steps;

static void step(void) {
    if (++steps == atoi(getenv("KILL_AT"))) kill(getpid(), SIGKILL);
}

/* Each takes up to three pointers, and returns a state. */
#define WRAP(name)                                                      \
    int name(void *a, void *b, void *c) {                               \
        int (*real)(void *, void *, void *) = dlsym(RTLD_NEXT, #name); \
        step();                                                         \
        int state = real(a, b, c);                                      \
        step();                                                         \
        return state;                                                   \
    }

WRAP(duckdb_query)
WRAP(duckdb_execute_prepared)
WRAP(duckdb_append_data_chunk)
WRAP(duckdb_appender_flush)

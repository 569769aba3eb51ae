/* The rest of LTTng-UST's symbols, which its helper libraries and agents import. They exist to guard
 * its descriptors, threads and caches. ichno has none of those, so there is little to do. */
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NOTHING(name) void lttng_ust_##name(void) {}
NOTHING(before_fork)
NOTHING(after_fork_parent)
NOTHING(after_fork_child)
NOTHING(urcu_before_fork)
NOTHING(urcu_after_fork_parent)
NOTHING(urcu_after_fork_child)
NOTHING(after_setns)
NOTHING(after_unshare)
NOTHING(after_setuid)
NOTHING(after_setgid)
NOTHING(after_seteuid)
NOTHING(after_setegid)
NOTHING(after_setreuid)
NOTHING(after_setregid)
NOTHING(after_setresuid)
NOTHING(after_setresgid)
NOTHING(common_ctor)
NOTHING(common_alloc_tls)
NOTHING(init_thread)
NOTHING(dl_update)
NOTHING(context_procname_reset)
NOTHING(context_provider_unregister)
NOTHING(lock_fd_tracker)
NOTHING(unlock_fd_tracker)
NOTHING(delete_fd_from_tracker)
NOTHING(tp_init)
NOTHING(tp_exit)

/* The clock and the CPU are ichno's own; a plugin is told that it came too late. */
#define REFUSED(name) int lttng_ust_##name(void) { return -EBUSY; }
#define CLOCK_PART(name) REFUSED(trace_clock_set_##name##_cb) REFUSED(trace_clock_get_##name##_cb)
REFUSED(enable_trace_clock_override)
REFUSED(getcpu_override)
CLOCK_PART(read64)
CLOCK_PART(freq)
CLOCK_PART(uuid)
CLOCK_PART(name)
CLOCK_PART(description)
void *lttng_ust_trace_clock;
int (*lttng_ust_get_cpu_sym)(void) = sched_getcpu;

int lttng_ust_loaded = 1;
static int runs_destructors = 1;

void lttng_ust_tp_disable_destructors(void) { runs_destructors = 0; }
int lttng_ust_tp_get_destructors_state(void) { return runs_destructors; }
int lttng_ust_cancelstate_disable_push(void) { return 0; }
int lttng_ust_cancelstate_disable_pop(void) { return 0; }
void *lttng_ust_context_provider_register(void *provider) { return provider; }
const char *lttng_ust_strerror(int code) { return code < 0 ? strerror(-code) : "Success"; }

int lttng_ust_add_fd_to_tracker(int descriptor) { return descriptor; }
int lttng_ust_safe_close_fd(int descriptor, int (*real)(int)) { return real(descriptor); }
int lttng_ust_safe_fclose_stream(FILE *stream, int (*real)(FILE *)) { return real(stream); }

int lttng_ust_safe_close_range_fd(unsigned first, unsigned last, int flags, int (*real)(unsigned, unsigned, int))
{
	return real(first, last, flags);
}

int lttng_ust_safe_closefrom_fd(int first, int (*real)(int))
{
	for (int descriptor = first, count = getdtablesize(); descriptor < count; descriptor++)
		real(descriptor);
	return 0;
}

void *lttng_ust_rcu_xchg_pointer_sym(void **place, void *value)
{
	return __atomic_exchange_n(place, value, __ATOMIC_SEQ_CST);
}

void *lttng_ust_rcu_set_pointer_sym(void **place, void *value)
{
	__atomic_store_n(place, value, __ATOMIC_RELEASE);
	return value;
}

void *lttng_ust_rcu_cmpxchg_pointer_sym(void **place, void *old, void *value)
{
	return __sync_val_compare_and_swap(place, old, value);
}

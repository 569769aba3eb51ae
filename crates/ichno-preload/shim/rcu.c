/* Lets a provider be unloaded while other threads run tracepoints.
 *
 * Programs built with _LGPL_SOURCE inline the read side: they count their nesting in the first word
 * of what the thread-local lttng_ust_urcu_reader points to, starting from lttng_ust_urcu_gp. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct reader {
	_Alignas(128) unsigned long nesting;
	bool taken;
	struct reader *next;
};

struct { _Alignas(128) unsigned long counter; } lttng_ust_urcu_gp = {1};
/* Readers need no fence; the rare writer pays with membarrier(2). */
int lttng_ust_urcu_has_sys_membarrier = 1;
__attribute__((tls_model("initial-exec"))) __thread struct reader *lttng_ust_urcu_reader;

/* The list only grows; a thread that exits leaves its entry to the next. */
static struct reader *readers;
static pthread_key_t exit_key;
static bool has_exit_key;

static void on_thread_exit(void *entry)
{
	struct reader *reader = entry;
	lttng_ust_urcu_reader = NULL;
	reader->nesting = 0;
	__atomic_store_n(&reader->taken, false, __ATOMIC_RELEASE);
}

static void in_forked_child(void)
{
	for (struct reader *reader = readers; reader; reader = reader->next) {
		if (reader != lttng_ust_urcu_reader) {
			reader->nesting = 0;
			reader->taken = false;
		}
	}
}

/* A key that is made this early is one of the first 32, which glibc sets without allocating. */
__attribute__((constructor)) static void on_load(void)
{
	has_exit_key = !pthread_key_create(&exit_key, on_thread_exit);
	pthread_atfork(NULL, NULL, in_forked_child);
}

static struct reader *take_reader(void)
{
	enum { BATCH = 32 };
	static struct reader unwatched;

	for (struct reader *reader = __atomic_load_n(&readers, __ATOMIC_ACQUIRE); reader; reader = reader->next)
		if (!__atomic_load_n(&reader->taken, __ATOMIC_RELAXED) && !__atomic_exchange_n(&reader->taken, true, __ATOMIC_ACQUIRE))
			return reader;
	struct reader *batch = mmap(NULL, BATCH * sizeof *batch, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (batch == MAP_FAILED)
		return &unwatched;
	batch->taken = true;
	for (int n = 1; n < BATCH; n++)
		batch[n - 1].next = &batch[n];
	while (!__atomic_compare_exchange_n(&readers, &batch[BATCH - 1].next, batch, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
		continue;
	return batch;
}

void lttng_ust_urcu_register(void)
{
	int saved = errno;
	if (!lttng_ust_urcu_reader) {
		lttng_ust_urcu_reader = take_reader();
		if (has_exit_key)
			pthread_setspecific(exit_key, lttng_ust_urcu_reader);
	}
	errno = saved;
}

static inline void nest(long step)
{
	struct reader *reader = lttng_ust_urcu_reader;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	__atomic_store_n(&reader->nesting, reader->nesting + step, __ATOMIC_RELEASE);
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
}

void lttng_ust_tp_rcu_read_lock(void)
{
	if (__builtin_expect(!lttng_ust_urcu_reader, 0))
		lttng_ust_urcu_register();
	nest(1);
}

void lttng_ust_tp_rcu_read_unlock(void) { nest(-1); }
void *lttng_ust_tp_rcu_dereference_sym(void *pointer) { return pointer; }
int lttng_ust_urcu_read_ongoing(void) { return lttng_ust_urcu_reader && lttng_ust_urcu_reader->nesting; }

void lttng_ust_urcu_register_thread(void) __attribute__((alias("lttng_ust_urcu_register")));
void lttng_ust_urcu_read_lock(void) __attribute__((alias("lttng_ust_tp_rcu_read_lock")));
void lttng_ust_urcu_read_unlock(void) __attribute__((alias("lttng_ust_tp_rcu_read_unlock")));
void *lttng_ust_rcu_dereference_sym(void *) __attribute__((alias("lttng_ust_tp_rcu_dereference_sym")));

bool ichno_allows_barrier(void);

static long long now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void nap(long microseconds)
{
	if (!ichno_allows_barrier()) {
		for (long long end = now_ns() + 1000 * microseconds; now_ns() < end;)
			;
		return;
	}
	/* Unlike nanosleep, a raw system call is no cancellation point. */
	syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){0, 1000 * microseconds}, NULL);
}

static void fence_all_threads(void)
{
	if (!ichno_allows_barrier() || syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0)
		|| syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0))
		nap(10000);
}

/* Waits until each other thread has been seen outside every tracepoint. */
void lttng_ust_urcu_synchronize_rcu(void)
{
	bool fenced = false;

	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	for (struct reader *reader = __atomic_load_n(&readers, __ATOMIC_ACQUIRE); reader; reader = reader->next) {
		if (reader == lttng_ust_urcu_reader || !__atomic_load_n(&reader->taken, __ATOMIC_ACQUIRE))
			continue;
		if (!fenced)
			fence_all_threads();
		fenced = true;
		/* The wait ends after a few seconds, because a thread that left a tracepoint by siglongjmp
		 * seems to be inside it forever. */
		for (int tries = 0; tries < 20000 && __atomic_load_n(&reader->nesting, __ATOMIC_ACQUIRE); tries++)
			if (tries > 100)
				nap(100);
	}
}

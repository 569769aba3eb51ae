/* scenarios NAME [A [B]]: each does one awkward thing while recording t:tick { seq }. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ichno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

ICHNO_EVENT(t, tick, ICHNO_INFO, ICHNO_FIELD(uint32_t, seq))
ICHNO_EVENT(t, big, ICHNO_INFO, ICHNO_FIELD(uint32_t, seq) ICHNO_BYTES(data))
ICHNO_EVENT(t, clock, ICHNO_INFO, ICHNO_FIELD(uint64_t, before))
ICHNO_EVENT(t, handler, ICHNO_WARNING)
ICHNO_EVENT(t, quiet, ICHNO_DEBUG, ICHNO_FIELD(int, side_effect) ICHNO_STRING(text))

static long a, b;
static char **words;

static void ticks(long from, long to)
{
	for (long seq = from; seq < to; seq++)
		ichno_trace(t, tick, seq);
}

static void *b_ticks(void *unused)
{
	ticks(0, b);
	return unused;
}

static void at_once(void *(*work)(void *), long count)
{
	pthread_t threads[count];
	for (long n = 0; n < count; n++)
		pthread_create(&threads[n], NULL, work, (void *)n);
	for (long n = 0; n < count; n++)
		pthread_join(threads[n], NULL);
}

static void threads(void) { at_once(b_ticks, a); }

static void short_threads(void)
{
	for (long n = 0; n < a; n += 2)
		at_once(b_ticks, 2);
}

static void oversized(void)
{
	static char data[5000];
	for (long seq = 0; seq < b; seq++)
		ichno_trace(t, big, seq, data, seq % 3 ? 10 : seq ? sizeof data : SIZE_MAX / 2);
}

static uint64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/* Cycles of 10 ms, with a blackout of each given number of milliseconds. */
static void paced(void)
{
	for (char **word = words; *word; word++)
		for (int cycle = 0; cycle < 4; cycle++) {
			ichno_trace(t, clock, now());
			ichno_trace(t, clock, now());
			usleep(1000 * (cycle == 1 ? atol(*word) : 10));
		}
}

static atomic_long turn;

static void *take_turns(void *player)
{
	for (long seq = (long)player; seq < b; seq += 2) {
		for (int spins = 0; turn != seq; spins++)
			if (spins > 1000)
				sched_yield();
		ichno_trace(t, tick, seq);
		turn = seq + 1;
	}
	return NULL;
}

static void relay(void) { at_once(take_turns, 2); }

static volatile long handled;
static sigjmp_buf escape;

static void on_alarm(int number)
{
	ichno_trace(t, handler);
	handled += number == SIGALRM;
	if (a)
		siglongjmp(escape, 1);
}

/* Prints how often the handler ran, and how many ticks were finished. With A, it jumps out. */
static void signals(void)
{
	static volatile long seq;
	struct itimerval often = {{0, 50}, {0, 50}};
	signal(SIGALRM, on_alarm);
	if (!sigsetjmp(escape, 1))
		setitimer(ITIMER_REAL, &often, NULL);
	for (; handled < b; seq++) {
		errno = EDOM;
		ichno_trace(t, tick, seq);
		if (errno != EDOM)
			abort();
	}
	signal(SIGALRM, SIG_IGN);
	printf("%ld %ld\n", handled, seq);
}

/* Five processes record B ticks each. */
static void family(void)
{
	ticks(0, b / 2);
	for (int child = 0; child < 4; child++) {
		if (child == 1 ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork())
			continue;
		if (child == 2) {
			closefrom(0);
			execl("/proc/self/exe", "scenarios", "threads", "1", words[1], (char *)NULL);
		}
		if (child == 3) {
			setsid();
			usleep(200000);
		}
		ticks(0, b);
		_exit(0);
	}
	ticks(b / 2, b);
}

static void daemon_like(void)
{
	clearenv();
	closefrom(0);
	if (!geteuid() && (mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT), setuid(65534)))
		abort();
	munlockall();
	threads();
}

static void plugin(void)
{
	for (long seq = 0; seq < b; seq++) {
		void *library = dlopen(words[0], RTLD_NOW);
		((void (*)(uint32_t))dlsym(library, "plugin_tick"))(seq);
		dlclose(library);
	}
}

static void late(void) { ticks(1, 2); }
static void late_in_thread(void *unused) { (void)unused, ticks(1, 3); }
static bool ticks_last;

__attribute__((destructor)) static void last(void)
{
	if (ticks_last)
		ticks(2, 3);
}

static void *exiting_thread(void *unused)
{
	pthread_key_t key;
	pthread_key_create(&key, late_in_thread);
	ticks(0, 1);
	pthread_setspecific(key, &key);
	return unused;
}

static void exiting(void)
{
	at_once(exiting_thread, 1);
	ticks(0, 1);
	atexit(late);
	ticks_last = true;
}

static void crash(void)
{
	ticks(0, b);
	raise(a);
}

/* A child crashes; this prints whether its events reach the file A while the parent still runs. */
static void child_crash(void)
{
	if (!fork()) {
		ticks(0, b);
		raise(SIGKILL);
	}
	wait(NULL);
	for (int tries = 0; tries < 1000 && access(words[0], F_OK); tries++)
		usleep(10000);
	printf("%d\n", !access(words[0], F_OK));
}

static volatile uint32_t *progress;

static void *endless_thread(void *index)
{
	for (uint32_t seq = 0; !progress[3]; progress[1 + (long)index] = ++seq)
		ichno_trace(t, tick, seq);
	return NULL;
}

/* The file A holds the pid, each thread's finished ticks, a request to stop, and the answer. */
static void endless(void)
{
	progress = mmap(NULL, 20, PROT_READ | PROT_WRITE, MAP_SHARED, open(words[0], O_RDWR), 0);
	progress[0] = getpid();
	at_once(endless_thread, 2);
	ticks(0, b);
	progress[4] = 1;
}

static void snapshots(void)
{
	ticks(0, b);
	if (a) {
		kill(getppid(), SIGUSR1);
		for (int tries = 0; tries < 1000 && access("trace/stream_0", F_OK); tries++)
			usleep(10000);
	} else {
		ichno_snapshot();
	}
	ticks(b, 2 * b);
}

static void side_effects(void)
{
	int evaluated = 0;
	ichno_trace(t, quiet, ++evaluated, NULL);
	ichno_trace(t, tick, 0);
	ichno_trace(t, handler);
	printf("%d %d\n", evaluated, ichno_enabled(t, quiet));
}

/* Writes random bytes over the shared memory, with seed A. Prints its mode and if it shrinks. */
static void scribble(void)
{
	char path[64];
	struct stat status;
	sscanf(getenv("ICHNO_SESSION"), "%63[^:]", path);
	int file = open(path, O_RDWR);
	fstat(file, &status);
	printf("%o %d\n", status.st_mode & 0777, !ftruncate(file, 0));
	fflush(stdout);
	unsigned char *all = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	size_t ring = status.st_size - 16384 * 4096, slot = 32768, descriptions = ring - (8 << 20);
	size_t places[][2] = {{ring, 4096}, {ring, 4096}, {slot, 28}, {slot + 320, 80}, {descriptions, 40}, {0, 240}};
	srand(a);
	for (int round = 0; round < 60; round++) {
		ticks(0, 20);
		for (int n = 0; n < 4; n++) {
			size_t *place = places[rand() % (round < 30 ? 2 : 6)];
			all[place[0] + rand() % place[1]] = rand();
		}
		usleep(500);
	}
}

#define SCENARIO(name) if (!strcmp(argv[1], #name)) return name(), 0;

int main(int argc, char **argv)
{
	words = argv + 2;
	a = argc > 2 ? atol(argv[2]) : 0;
	b = argc > 3 ? atol(argv[3]) : 0;
	SCENARIO(threads) SCENARIO(short_threads) SCENARIO(oversized) SCENARIO(paced) SCENARIO(relay)
	SCENARIO(signals) SCENARIO(family) SCENARIO(daemon_like) SCENARIO(plugin) SCENARIO(exiting)
	SCENARIO(crash) SCENARIO(child_crash) SCENARIO(endless) SCENARIO(snapshots)
	SCENARIO(side_effects) SCENARIO(scribble)
	return 2;
}

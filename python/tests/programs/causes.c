/* A server whose every tenth request is slow, for the cause that its argument names.
   It prints what it measured itself: that cause's time, and its whole time on a CPU. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))
enum { REQUESTS = 100, MS = 1000000, PLANTED = 20 * MS, FILE_BYTES = 8 << 20, MAP_BYTES = 32 << 20 };

static long planted_ns;
static pthread_mutex_t cache = PTHREAD_MUTEX_INITIALIZER;
static sem_t asked, holds;
static int to_parser[2], to_store[2], from_store[2], from_parser[2];
static volatile long sink;

static long now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static inline __attribute__((always_inline)) void spin(long ns) {
  for (long end = now(CLOCK_THREAD_CPUTIME_ID) + ns; now(CLOCK_THREAD_CPUTIME_ID) < end;)
    for (int turn = 0; turn < 50000; turn++) sink = sink * 3 + 1;
}

static void pass(int to, int from) {
  char byte = 0;
  if ((to >= 0 && write(to, &byte, 1) != 1) || (from >= 0 && read(from, &byte, 1) != 1)) abort();
}

static void pause_long(void) { nanosleep(&(struct timespec){0, PLANTED}, NULL); }

#define TIMED(clock, statement) \
  do { long begin = now(clock); statement; planted_ns += now(clock) - begin; } while (0)

static void *flusher(void *unused) {
  while (sem_wait(&asked) == 0) {
    pthread_mutex_lock(&cache);
    sem_post(&holds);
    pause_long();
    pthread_mutex_unlock(&cache);
  }
  return unused;
}

FUNCTION void cache_get(void) {
  TIMED(CLOCK_MONOTONIC, pthread_mutex_lock(&cache));
  pthread_mutex_unlock(&cache);
}

static int journal;

FUNCTION void commit(void) { TIMED(CLOCK_MONOTONIC, fsync(journal)); }

/* It shares the one CPU, and runs only while a slow request does. */
static volatile int has_rival;

static void *rival(void *unused) {
  while (sem_wait(&asked) == 0) {
    long begin = now(CLOCK_THREAD_CPUTIME_ID);
    while (has_rival) sink++;
    planted_ns += now(CLOCK_THREAD_CPUTIME_ID) - begin;
  }
  return unused;
}

FUNCTION void contend(void) {
  has_rival = 1;
  sem_post(&asked);
  spin(PLANTED);
  has_rival = 0;
}

static char *fresh;

FUNCTION void touch(void) {
  TIMED(CLOCK_THREAD_CPUTIME_ID, for (long at = 0; at < MAP_BYTES; at += 4096) fresh[at] = 1);
}

FUNCTION void slow_branch(void) { TIMED(CLOCK_THREAD_CPUTIME_ID, spin(PLANTED)); }

static void *parser(void *unused) {
  for (;;) {
    pass(-1, to_parser[0]);
    pass(to_store[1], from_store[0]);
    pass(from_parser[1], -1);
  }
  return unused;
}

static void *store(void *unused) {
  for (;;) {
    pass(-1, to_store[0]);
    TIMED(CLOCK_MONOTONIC, pause_long());
    pass(from_store[1], -1);
  }
  return unused;
}

FUNCTION void ask_parser(void) { pass(to_parser[1], from_parser[0]); }

/* The time for which it did not run. */
FUNCTION void use_quota(void) {
  planted_ns += now(CLOCK_THREAD_CPUTIME_ID);
  TIMED(CLOCK_MONOTONIC, spin(PLANTED));
  planted_ns -= now(CLOCK_THREAD_CPUTIME_ID);
}

FUNCTION void on_signal(int number) { slow_branch(), sink += number; }
FUNCTION void send_signal(void) { raise(SIGUSR1), sink++; }

FUNCTION void handle_request(void (*slow)(void)) {
  spin(MS / 10);
  if (slow) slow();
  sink++;
}

static void start(void *(*function)(void *), const char *name) {
  pthread_t thread;
  /* A thread inherits its name, also where /proc is another namespace's. */
  prctl(PR_SET_NAME, name);
  pthread_create(&thread, NULL, function, NULL);
  prctl(PR_SET_NAME, "causes");
}

/* What comes before a slow request, and is not part of it. */
static void prepare(void (*slow)(void)) {
  if (slow == cache_get) {
    sem_post(&asked);
    sem_wait(&holds);
  } else if (slow == commit) {
    static char bytes[FILE_BYTES];
    if (pwrite(journal, bytes, FILE_BYTES, 0) != FILE_BYTES) abort();
  } else if (slow == touch) {
    fresh = mmap(fresh, MAP_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (fresh ? MAP_FIXED : 0), -1, 0);
    madvise(fresh, MAP_BYTES, MADV_NOHUGEPAGE);
  }
}

int main(int count, char **words) {
  const char *names[] = {"lock", "fsync", "rival", "faults", "branch", "pipes", "quota", "signal"};
  void (*functions[])(void) = {cache_get, commit, contend, touch, slow_branch, ask_parser, use_quota, send_signal};
  void (*slow)(void) = NULL;
  for (int index = 0; index < 8; index++)
    if (count > 1 && strcmp(words[1], names[index]) == 0) slow = functions[index];

  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sem_init(&asked, 0, 0);
  sem_init(&holds, 0, 0);
  signal(SIGUSR1, on_signal);
  journal = open("journal", O_CREAT | O_WRONLY, 0600);
  if (pipe(to_parser) || pipe(to_store) || pipe(from_store) || pipe(from_parser)) abort();
  if (slow == cache_get) start(flusher, "flusher");
  if (slow == contend) sched_setaffinity(0, sizeof one, &one), start(rival, "rival");
  if (slow == ask_parser) start(parser, "parser"), start(store, "store");

  for (int number = 1; number <= REQUESTS; number++) {
    if (number % 10 == 0) prepare(slow);
    handle_request(number % 10 == 0 ? slow : NULL);
  }
  usleep(10000);
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  long seconds = usage.ru_utime.tv_sec + usage.ru_stime.tv_sec;
  printf("%ld %ld\n", planted_ns, (seconds * 1000000 + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000);
}

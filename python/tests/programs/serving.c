/* A server that is already running. It takes one order a line, and answers each:
 *   tick COUNT        records app:tick from inside work(), with numbers that go on
 *   request ID US     is in the span app:request, and in handle(), for so long
 *   pace THREADS US   starts threads that tick on their own, with that pause
 *   parent            calls parent(), which ends with a jump into the C library
 *   sum               says whether work() has been right so far
 * With -DLTTNG, its tracepoints are LTTng's. */
#ifdef LTTNG
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "serving-tp.h"
#define TRACE(...) lttng_ust_tracepoint(app, __VA_ARGS__)
#else
#include <ichno.h>
ICHNO_EVENT(app, init, ICHNO_INFO, ICHNO_FIELD(long, handle))
ICHNO_EVENT(app, tick, ICHNO_DEBUG, ICHNO_FIELD(long, seq))
ICHNO_EVENT(app, request_begin, ICHNO_INFO, ICHNO_FIELD(long, id))
ICHNO_EVENT(app, request_end, ICHNO_INFO, ICHNO_FIELD(long, id))
ICHNO_EVENT(app, reply, ICHNO_WARNING, ICHNO_FIELD(long, id) ICHNO_STRING(path))
#define TRACE(...) ichno_trace(app, __VA_ARGS__)
#endif
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static _Atomic long wrong;

__attribute__((noipa)) long work(long seq)
{
	TRACE(tick, seq);
	return 3 * seq + 1;
}

__attribute__((noipa)) void handle(long id, long us)
{
	TRACE(request_begin, id);
	if (us)
		usleep(us);
	TRACE(reply, id, id % 2 ? "/api/users" : "/health");
	TRACE(request_end, id);
}

__attribute__((noipa)) int parent(void)
{
	return getppid();
}

static void *pace(void *us)
{
	for (long seq = 0;; seq++) {
		if (work(seq) != 3 * seq + 1)
			wrong++;
		if (us)
			usleep((long)us);
	}
	return NULL;
}

int main(void)
{
	char line[80];
	long seq = 0, first, second;
	pthread_t thread;

	TRACE(init, 77);
	for (puts("ready"); !fflush(stdout) && fgets(line, sizeof line, stdin);) {
		if (sscanf(line, "tick %ld", &first) == 1)
			while (first--)
				work(seq++);
		else if (sscanf(line, "request %ld %ld", &first, &second) == 2)
			handle(first, second);
		else if (sscanf(line, "pace %ld %ld", &first, &second) == 2)
			while (first--)
				pthread_create(&thread, NULL, pace, (void *)second);
		else if (!strcmp(line, "parent\n"))
			parent();
		puts(wrong ? "wrong" : "ok");
	}
}

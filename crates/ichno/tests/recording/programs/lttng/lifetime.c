/* lifetime SCENARIO PROVIDER [COPY]: tracepoints whose provider comes and goes. */
#define LTTNG_UST_TRACEPOINT_DEFINE
#define LTTNG_UST_TRACEPOINT_PROBE_DYNAMIC_LINKAGE
#include "fields-tp.h"
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EMIT(n) lttng_ust_tracepoint(every, severe, n)

static atomic_bool stop;

static void *load(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	assert(library);
	return library;
}

static void *emit_until_stopped(void *unused)
{
	for (int n = 0; !stop; n++)
		EMIT(n);
	return unused;
}

int main(int argc, char **argv)
{
	assert(argc >= 3);
	EMIT(0);
	void *provider = load(argv[2]);
	EMIT(1);
	if (!strcmp(argv[1], "reload")) {
		dlclose(provider);
		EMIT(2);
		load(argv[2]);
	} else if (!strcmp(argv[1], "twice")) {
		void *copy = load(argv[3]);
		EMIT(2);
		dlclose(copy);
	} else if (!strcmp(argv[1], "fork")) {
		if (!fork()) {
			for (int descriptor = 3; descriptor < 256; descriptor++)
				close(descriptor);
			EMIT(2);
			return 0;
		}
		wait(NULL);
	} else if (!strcmp(argv[1], "race")) {
		pthread_t thread;
		pthread_create(&thread, NULL, emit_until_stopped, NULL);
		for (int n = 0; n < 200; n++) {
			dlclose(provider);
			provider = load(argv[2]);
			usleep(100);
		}
		stop = true;
		pthread_join(thread, NULL);
	}
	EMIT(3);
	return 0;
}

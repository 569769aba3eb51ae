/* Threads change their names in each way, with no pause. Each prints its name at each call. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t barrier;
static volatile int total;

__attribute__((noipa)) int work(int n)
{
	total += n;
	return total;
}

static void call(void)
{
	char name[16];
	prctl(PR_GET_NAME, name);
	dprintf(1, "%s\n", name);
	work(1);
}

static void *be_renamed(void *unused)
{
	call();
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	call();
	return unused;
}

int main(void)
{
	call();
	prctl(PR_SET_NAME, "by-prctl");
	call();
	pthread_setname_np(pthread_self(), "by-itself");
	call();
	prctl(PR_SET_NAME, "a-name-that-is-too-long");
	call();

	pthread_t thread;
	pthread_barrier_init(&barrier, NULL, 2);
	pthread_create(&thread, NULL, be_renamed, NULL);
	pthread_barrier_wait(&barrier);
	pthread_setname_np(thread, "by-another");
	pthread_barrier_wait(&barrier);
	pthread_join(thread, NULL);
	call();

	if (fork() == 0) {
		prctl(PR_SET_NAME, "child");
		call();
		_exit(0);
	}
	wait(NULL);
	call();
}

/* returning SCENE: code that depends on its return addresses. It prints what it found. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>

#define KEPT __attribute__((noipa))

enum { FIBERS = 3, TURNS = 10, STACK = 1 << 16 };

extern char __executable_start[];
/* These two are in interposer.c. */
int answer(void);
int open_neighbor(void);

static ucontext_t scheduler;
static ucontext_t fibers[FIBERS];
static _Alignas(16) char stacks[FIBERS][STACK];
static volatile int total;

KEPT int work(int n)
{
	total += n;
	return total;
}

KEPT void yield(int me)
{
	swapcontext(&fibers[me], &scheduler);
	total++;
}

KEPT void fiber(int me)
{
	for (int turn = 0; turn < TURNS; turn++)
		yield(me);
}

static void run_fibers(void)
{
	for (int i = 0; i < FIBERS; i++) {
		getcontext(&fibers[i]);
		fibers[i].uc_stack.ss_sp = stacks[i];
		fibers[i].uc_stack.ss_size = STACK;
		fibers[i].uc_link = &scheduler;
		makecontext(&fibers[i], (void (*)(void))fiber, 1, i);
	}
	for (int turn = 0; turn <= TURNS; turn++)
		for (int i = 0; i < FIBERS; i++)
			swapcontext(&scheduler, &fibers[i]);
}

KEPT long whence(void)
{
	total++;
	return (char *)__builtin_return_address(0) - __executable_start;
}

/* After this tail call, whence() sees the address to which this function would return. */
KEPT long whence_by_tail_call(void)
{
	total++;
	return whence();
}

KEPT void print_backtrace(void)
{
	void *frames[32];
	int count = backtrace(frames, 32);
	for (int i = 0; i < count; i++) {
		Dl_info place;
		if (dladdr(frames[i], &place))
			printf("%s+%td\n", basename(place.dli_fname), (char *)frames[i] - (char *)place.dli_fbase);
		else
			puts("in no file");
	}
}

KEPT void descend(int depth)
{
	if (depth > 0)
		descend(depth - 1);
	else
		print_backtrace();
	total++;
}

KEPT void on_signal(int number)
{
	descend(number == SIGUSR1);
	total++;
}

KEPT int cloned(void *unused)
{
	total++;
	return unused ? 1 : 7;
}

static void use_entry_points(void)
{
	int status;
	signal(SIGUSR1, on_signal);
	raise(SIGUSR1);
	clone(cloned, stacks[1], SIGCHLD, NULL);
	wait(&status);
	printf("the clone's status is %d\n", status);
}

int main(int argc, char **argv)
{
	const char *scene = argc > 1 ? argv[1] : "";
	work(0);
	if (!strcmp(scene, "fibers"))
		run_fibers();
	else if (!strcmp(scene, "dlsym"))
		printf("the answer is %d\n", answer());
	else if (!strcmp(scene, "dlopen"))
		printf("the neighbor's answer is %d\n", open_neighbor());
	else if (!strcmp(scene, "return-address"))
		printf("%ld %ld\n", whence(), whence_by_tail_call());
	else if (!strcmp(scene, "backtrace"))
		descend(3);
	else if (!strcmp(scene, "entry-points"))
		use_entry_points();
	else
		return 2;
	printf("%d arguments, total %d\n", argc, total);
}

/* followed SCENE: processes and threads for the kernel's probes to follow. The prober's output must
 * go to the file `hits`, where it says "seen PID" once it has had both ends of a call of work(-1). */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CALLS = 100, CHILDREN = 3, PATIENCE_SECONDS = 40 };

static volatile int total;
static pthread_t main_thread;

__attribute__((noipa)) int work(int n)
{
	total += n;
	return n;
}

static void make_calls(void)
{
	for (int n = 0; n < CALLS; n++)
		work(n);
}

static int file_has(const char *path, const char *wanted)
{
	char text[4096] = "";
	FILE *file = fopen(path, "r");
	if (!file)
		return 0;
	size_t length = fread(text, 1, sizeof text - 1, file);
	fclose(file);
	return length > 0 && strstr(text, wanted);
}

static void announce(const char *path)
{
	fclose(fopen(path, "w"));
}

/* Attaching takes time, and calls can only be counted exactly once it is over. */
static void await_probe(void)
{
	char line[32];
	snprintf(line, sizeof line, "seen %d\n", getpid());
	alarm(PATIENCE_SECONDS);
	while (!file_has("hits", line)) {
		work(-1);
		usleep(20000);
	}
}

/* The parent makes its calls last, while all its children are alive and probed. */
static void family(void)
{
	int called[2];
	int finished[2];
	char byte;
	if (pipe(called) || pipe(finished))
		exit(2);
	announce("started");
	await_probe();
	for (int child = 0; child < CHILDREN; child++) {
		if (fork() == 0) {
			close(finished[1]);
			await_probe();
			make_calls();
			close(called[1]);
			_exit(read(finished[0], &byte, 1));
		}
	}
	close(called[1]);
	if (read(called[0], &byte, 1) != 0)
		exit(2);
	make_calls();
	close(finished[1]);
	while (wait(NULL) > 0)
		;
}

static void *survive_main(void *is_late)
{
	pthread_join(main_thread, NULL);
	while (!file_has("/proc/self/stat", ") Z "))
		usleep(1000);
	if (is_late) {
		announce("started");
		await_probe();
	}
	make_calls();
	exit(0);
}

static void end_main_thread(int is_late)
{
	pthread_t thread;
	main_thread = pthread_self();
	if (!is_late) {
		announce("started");
		await_probe();
	}
	pthread_create(&thread, NULL, survive_main, is_late ? &main_thread : NULL);
	pthread_exit(NULL);
}

static void *idle(void *unused)
{
	pause();
	return unused;
}

static void end_with_threads(void)
{
	pthread_t thread;
	for (int count = 0; count < CHILDREN; count++)
		pthread_create(&thread, NULL, idle, NULL);
	make_calls();
}

/* The child does not wait for anyone to attach to it. */
static void hasty_child(void)
{
	if (fork() == 0) {
		make_calls();
		_exit(0);
	}
	wait(NULL);
	make_calls();
}

static void print_tracer(void)
{
	announce("started");
	await_probe();
	make_calls();
	puts(file_has("/proc/self/status", "TracerPid:\t0\n") ? "no tracer" : "a tracer");
}

/* It runs the same file outside the target, and none of its calls may be counted. */
static void outsider(void)
{
	announce("outside");
	while (access("over", F_OK) != 0) {
		work(1);
		usleep(20000);
	}
}

int main(int argc, char **argv)
{
	const char *scene = argc > 1 ? argv[1] : "";
	if (!strcmp(scene, "family"))
		family();
	else if (!strcmp(scene, "main-ends"))
		end_main_thread(0);
	else if (!strcmp(scene, "main-has-ended"))
		end_main_thread(1);
	else if (!strcmp(scene, "all-end"))
		end_with_threads();
	else if (!strcmp(scene, "hasty-child"))
		hasty_child();
	else if (!strcmp(scene, "tracer"))
		print_tracer();
	else if (!strcmp(scene, "outsider"))
		outsider();
	else
		return 2;
}

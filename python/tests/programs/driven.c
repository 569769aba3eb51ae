/* A server that does what each line of its input says, and then answers "ok". */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long total;

__attribute__((noipa)) long work(long n)
{
	total += n;
#ifdef EDITED
	total *= 3;
#endif
	return total;
}

static void *call_once(void *unused)
{
	work(1);
	return unused;
}

static int in_thread(void)
{
	pthread_t thread;
	return pthread_create(&thread, NULL, call_once, NULL) || pthread_join(thread, NULL);
}

static int in_child(const char *program)
{
	int status = -1;
	if (fork() == 0) {
		work(1);
		_exit(program ? execl(program, program, "once", NULL) : 0);
	}
	wait(&status);
	return status;
}

static int in_plugin(void)
{
	void *plugin = dlopen("./plugin.so", RTLD_NOW);
	if (!plugin)
		return 1;
	long (*function)(long) = dlsym(plugin, "work");
	return function(2) != 90 || dlclose(plugin);
}

/* Returns 0 if it went well. */
static int obey(char **words, const char *program)
{
	if (!strcmp(words[0], "work")) {
		for (int n = 0; n < atoi(words[1]); n++)
			work(n);
		return 0;
	}
	if (!strcmp(words[0], "ignore"))
		return signal(atoi(words[1]), SIG_IGN) == SIG_ERR;
	if (!strcmp(words[0], "thread"))
		return in_thread();
	if (!strcmp(words[0], "fork"))
		return in_child(NULL);
	if (!strcmp(words[0], "exec"))
		return in_child(program);
	if (!strcmp(words[0], "dlopen"))
		return in_plugin();
	return 1;
}

static void print_file(const char *path)
{
	char line[256];
	FILE *file = fopen(path, "r");
	while (fgets(line, sizeof line, file))
		fputs(line, stdout);
	fclose(file);
}

int main(int argc, char **argv)
{
	if (argc > 1) {
		work(1);
		if (!strcmp(argv[1], "inheritance")) {
			print_file("/proc/self/status");
			print_file("/proc/self/limits");
		}
		return 0;
	}
	char line[64];
	while (fgets(line, sizeof line, stdin)) {
		char *words[2];
		words[0] = strtok(line, " \n");
		words[1] = strtok(NULL, " \n");
		puts(obey(words, argv[0]) == 0 ? "ok" : "failed");
		fflush(stdout);
	}
}

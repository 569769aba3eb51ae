/* Stands before the C library's ways of starting a program, for `departure.rs`. They call each other
 * directly, so each needs its own. This is C because three of them are variadic. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <spawn.h>
#include <stdarg.h>
#include <stddef.h>
#include <unistd.h>

void ichno_before_exec(const char *name, char *const environment[]);

static __typeof__(execve) *next_execve;
static __typeof__(execvpe) *next_execvpe;
static __typeof__(posix_spawn) *next_posix_spawn;
static __typeof__(posix_spawnp) *next_posix_spawnp;

/* Looking a function up is not safe after `fork`, so it is done early. */
__attribute__((constructor)) static void look_up(void)
{
	if (next_posix_spawnp)
		return;
	next_execve = dlsym(RTLD_NEXT, "execve");
	next_execvpe = dlsym(RTLD_NEXT, "execvpe");
	next_posix_spawn = dlsym(RTLD_NEXT, "posix_spawn");
	next_posix_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
}

/* Another library's constructor can get here before ours has run. */
static void prepare(const char *name, char *const environment[])
{
	look_up();
	ichno_before_exec(name, environment);
}

int execve(const char *path, char *const arguments[], char *const environment[])
{
	prepare(path, environment);
	return next_execve(path, arguments, environment);
}

int execvpe(const char *name, char *const arguments[], char *const environment[])
{
	prepare(name, environment);
	return next_execvpe(name, arguments, environment);
}

int execv(const char *path, char *const arguments[])
{
	prepare(path, environ);
	return next_execve(path, arguments, environ);
}

int execvp(const char *name, char *const arguments[])
{
	prepare(name, environ);
	return next_execvpe(name, arguments, environ);
}

/* Declares `arguments`, an array of the variadic ones with their final null. `rest` is left after that. */
#define COLLECT_ARGUMENTS(first, rest)                                         \
	size_t count = 1;                                                      \
	va_list rest;                                                          \
	va_start(rest, first);                                                 \
	while (va_arg(rest, char *))                                           \
		count++;                                                       \
	va_end(rest);                                                          \
	char *arguments[count + 1];                                            \
	arguments[0] = (char *)first;                                          \
	va_start(rest, first);                                                 \
	for (size_t index = 1; index <= count; index++)                        \
		arguments[index] = va_arg(rest, char *)

int execl(const char *path, const char *first, ...)
{
	COLLECT_ARGUMENTS(first, rest);
	va_end(rest);
	return execv(path, arguments);
}

int execlp(const char *name, const char *first, ...)
{
	COLLECT_ARGUMENTS(first, rest);
	va_end(rest);
	return execvp(name, arguments);
}

int execle(const char *path, const char *first, ...)
{
	COLLECT_ARGUMENTS(first, rest);
	char *const *environment = va_arg(rest, char *const *);
	va_end(rest);
	return execve(path, arguments, environment);
}

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
		const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[])
{
	prepare(path, environment);
	return next_posix_spawn(pid, path, actions, attributes, arguments, environment);
}

int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
		 const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[])
{
	prepare(name, environment);
	return next_posix_spawnp(pid, name, actions, attributes, arguments, environment);
}

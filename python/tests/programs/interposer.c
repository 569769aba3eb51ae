/* dlsym and dlopen search on behalf of the library in which their return address lies. With -DREAL,
 * this is the library that they should find. */
#define _GNU_SOURCE
#include <dlfcn.h>

#ifdef REAL
int answer(void)
{
	return 41;
}
#else
static volatile int searches;

__attribute__((noipa)) static void *find_next(const char *name)
{
	searches++;
	return dlsym(RTLD_NEXT, name);
}

__attribute__((noipa)) static void *open_library(const char *name)
{
	searches++;
	return dlopen(name, RTLD_NOW);
}

int answer(void)
{
	int (*real)(void) = find_next("answer");
	return real && real != answer ? real() + 1 : -1;
}

/* Only this library's run path leads to the neighbor. */
int open_neighbor(void)
{
	void *library = open_library("libneighbor.so");
	int (*function)(void) = library ? dlsym(library, "answer") : 0;
	return function ? function() + 1 : -1;
}
#endif

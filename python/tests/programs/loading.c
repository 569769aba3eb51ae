/* loading dlopen|dlmopen LOADS CALLS [COMMAND]: loads ./plugin.so, calls its work(), unloads it and
 * runs COMMAND, LOADS times. It prints the sum of the results. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *load(const char *how)
{
	if (!strcmp(how, "dlmopen"))
		return dlmopen(LM_ID_NEWLM, "./plugin.so", RTLD_NOW);
	return dlopen("./plugin.so", RTLD_NOW);
}

int main(int argc, char **argv)
{
	long sum = 0;
	for (int round = 0; round < atoi(argv[2]); round++) {
		void *plugin = load(argv[1]);
		if (!plugin) {
			puts(dlerror());
			return 2;
		}
		long (*work)(long) = dlsym(plugin, "work");
		for (int call = 0; call < atoi(argv[3]); call++)
			sum += work(round + call);
		dlclose(plugin);
		if (argc > 4 && system(argv[4]) != 0)
			return 3;
	}
	printf("sum %ld\n", sum);
}

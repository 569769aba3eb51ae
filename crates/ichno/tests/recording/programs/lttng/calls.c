/* Has no tracepoints: Debian's preloaded providers record it. */
#include <stdlib.h>

__attribute__((noinline)) static int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

int main(void)
{
	void *volatile block = malloc(77001);
	block = realloc(block, 77002);
	free(block);
	block = calloc(1, 77003);
	return factorial(4) != 24;
}

/* Calls work() 100 times, and prints the sum. It also serves as a plugin. With -DEDITED, work() has
 * other code at another address. */
#include <stdio.h>

#ifdef EDITED
__attribute__((noinline)) static long scale(long a, long b)
{
	return a * 1000003 + b;
}

__attribute__((noinline)) long work(long x)
{
	return scale(x, x + 7) + 1;
}
#else
__attribute__((noinline)) long work(long x)
{
	volatile long sum = 0;
	for (int i = 0; i < 10; i++)
		sum += x * i;
	return sum;
}
#endif

int main(void)
{
	long sum = 0;
	for (int i = 0; i < 100; i++)
		sum += work(i);
	printf("sum %ld\n", sum);
}

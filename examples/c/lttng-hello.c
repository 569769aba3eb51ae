/* A program that is instrumented with LTTng-UST, and knows nothing of ichno. */
#include <lttng/tracef.h>

int main(void)
{
	for (int number = 1; number <= 2; number++)
		lttng_ust_tracef("hello %d", number);
}

/* Compiled once for each TWIN from 1 to 3. Each copy has its own `counter`, and the last one's is
 * global. The compiler passes each to the mark by its name, as `counter(%rip)`. */
#include <sys/sdt.h>

#define JOIN(name, number) name##number
#define NUMBERED(name, number) JOIN(name, number)

#if TWIN < 3
static
#endif
long counter = 111 * TWIN;

LINKAGE __attribute__((noipa)) void NUMBERED(report, TWIN)(void)
{
	DTRACE_PROBE1(app, count, counter);
}

void NUMBERED(run, TWIN)(long step)
{
	counter += step;
	NUMBERED(report, TWIN)();
}

#if TWIN == 3
void run1(long), run2(long);

int main(void)
{
	run1(0);
	run2(0);
	run3(0);
}
#endif

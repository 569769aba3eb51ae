/* Both kinds of tracepoint, in turn. */
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "fields-tp.h"
#include <ichno.h>
#include <stdlib.h>

ICHNO_EVENT(own, tick, ICHNO_INFO, ICHNO_FIELD(int, seq))

int main(int argc, char **argv)
{
	for (int n = 0; n < atoi(argv[argc - 1]); n += 2) {
		ichno_trace(own, tick, n);
		lttng_ust_tracepoint(every, severe, n + 1);
	}
	return 0;
}

/* Emits every kind of LTTng event. It is also C++. */
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "fields-tp.h"
#include <math.h>

void log_everything(void);

int main(void)
{
	const int64_t integers[] = {0, -1, 0x0102030405060708, INT64_MIN};
	const double reals[] = {0.1, -1e300, INFINITY};
	const int32_t items[] = {1, -2, 0x01020304, 4};
	char text[48] = "";

	for (int n = 0; n < 4; n++)
		lttng_ust_tracepoint(every, integers, integers[n]);
	for (int n = 0; n < 3; n++)
		lttng_ust_tracepoint(every, reals, reals[n], 0);
	/* Strings are copied in several ways, by length. */
	for (int n = 0; n < 40; text[n] = 'A' + n, n++)
		lttng_ust_tracepoint(every, texts, text, text, n / 2);
	lttng_ust_tracepoint(every, texts, NULL, "ab\0def", 6);
	lttng_ust_tracepoint(every, texts, "\"tab\t\" é", "abcdefgh", 8);
	for (int n = 0; n <= 4; n++)
		lttng_ust_tracepoint(every, lists, items, n);
	for (int n = -1; n < 10; n++)
		lttng_ust_tracepoint(every, enums, n);
	lttng_ust_tracepoint(every, nothing);
	lttng_ust_tracepoint(every, severe, 1);
	if (lttng_ust_tracepoint_enabled(every, mild))
		lttng_ust_do_tracepoint(every, mild, 2);

	log_everything();
	return 0;
}

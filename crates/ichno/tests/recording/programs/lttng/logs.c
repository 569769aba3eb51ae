/* These headers cannot share a file with the definition of a provider. */
#include <lttng/tracef.h>
#include <lttng/tracelog.h>

static void log_with_list(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	lttng_ust_vtracef(format, arguments);
	va_end(arguments);
	va_start(arguments, format);
	lttng_ust_vtracelog(LTTNG_UST_TRACEPOINT_LOGLEVEL_CRIT, format, arguments);
	va_end(arguments);
}

void log_everything(void)
{
	lttng_ust_tracef("%s %d %.2f", "formatted", 3, 0.5);
	lttng_ust_tracef("%3000d", 1);
	lttng_ust_tracelog(LTTNG_UST_TRACEPOINT_LOGLEVEL_EMERG, "first");
	lttng_ust_tracelog(LTTNG_UST_TRACEPOINT_LOGLEVEL_WARNING, "%s", "");
	lttng_ust_tracelog(LTTNG_UST_TRACEPOINT_LOGLEVEL_DEBUG, "last %d", 14);
	log_with_list("%d of %s", 1, "list");
}

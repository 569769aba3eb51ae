/* The tracepoints of serving.c, for LTTng. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER app
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "./serving-tp.h"

#if !defined(SERVING_TP_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define SERVING_TP_H
#include <lttng/tracepoint.h>

#define NUMBERED(name, field, level) \
	LTTNG_UST_TRACEPOINT_EVENT(app, name, LTTNG_UST_TP_ARGS(long, field), \
		LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(long, field, field))) \
	LTTNG_UST_TRACEPOINT_LOGLEVEL(app, name, LTTNG_UST_TRACEPOINT_LOGLEVEL_##level)

NUMBERED(init, handle, INFO)
NUMBERED(tick, seq, DEBUG)
NUMBERED(request_begin, id, INFO)
NUMBERED(request_end, id, INFO)
LTTNG_UST_TRACEPOINT_EVENT(app, reply, LTTNG_UST_TP_ARGS(long, id, const char *, path),
	LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(long, id, id) lttng_ust_field_string(path, path)))
LTTNG_UST_TRACEPOINT_LOGLEVEL(app, reply, LTTNG_UST_TRACEPOINT_LOGLEVEL_WARNING)

#endif
#include <lttng/tracepoint-event.h>

/* tracef and tracelog: variadic functions, and data that programs copy-relocate. */
#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

/* This has the layout of Tracepoint in src/abi.rs. */
struct tracepoint {
	uint32_t struct_size;
	const char *provider;
	const char *event;
	int state;
	void *unused[3];
};

bool ichno_is_needed(void);
size_t ichno_count_permanent(void);
void ichno_check_versions(void);
bool ichno_log_is_enabled(size_t index, const struct tracepoint *tracepoint);
void ichno_log(size_t index, const struct tracepoint *tracepoint, const char *file, int line,
	const char *function, const char *message, uint32_t length);

static void record(size_t index, struct tracepoint *tracepoint, const char *file, int line,
	const char *function, const char *format, va_list arguments)
{
	char small[512];
	char *message = small;
	int saved = errno;
	va_list again;

	if (!ichno_log_is_enabled(index, tracepoint)) {
		errno = saved;
		return;
	}
	va_copy(again, arguments);
	int length = vsnprintf(small, sizeof small, format, arguments);
	if (length >= (int)sizeof small) {
		/* malloc would be unsafe: it may be traced itself, or be what a signal interrupted. */
		message = mmap(NULL, length + 1ul, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		errno = saved;
		if (message == MAP_FAILED) {
			message = small;
			length = sizeof small - 1;
		} else {
			vsnprintf(message, length + 1ul, format, again);
		}
	}
	va_end(again);
	ichno_log(index, tracepoint, file ? file : "(null)", line, function ? function : "(null)", message,
		length < 0 ? 0 : length);
	if (message != small)
		munmap(message, length + 1ul);
	errno = saved;
}

#define TRACEF 15
#define LEVELS(each) \
	each(0, EMERG) each(1, ALERT) each(2, CRIT) each(3, ERR) each(4, WARNING) each(5, NOTICE) \
	each(6, INFO) each(7, DEBUG_SYSTEM) each(8, DEBUG_PROGRAM) each(9, DEBUG_PROCESS) \
	each(10, DEBUG_MODULE) each(11, DEBUG_UNIT) each(12, DEBUG_FUNCTION) each(13, DEBUG_LINE) \
	each(14, DEBUG)
#define TRACEPOINT(level) lttng_ust_tracepoint_lttng_ust_tracelog___LTTNG_UST_TRACEPOINT_LOGLEVEL_##level

/* The tracepoints start enabled, so that a library which is loaded later calls each one once, and
 * that call can then decide. */
struct tracepoint lttng_ust_tracepoint_lttng_ust_tracef___event = {
	sizeof(struct tracepoint), "lttng_ust_tracef", "event", 1, {0}};

void lttng_ust__vtracef(const char *format, va_list arguments)
{
	record(TRACEF, &lttng_ust_tracepoint_lttng_ust_tracef___event, NULL, 0, NULL, format, arguments);
}

void lttng_ust__tracef(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	lttng_ust__vtracef(format, arguments);
	va_end(arguments);
}

#define DEFINE(index, level) \
	struct tracepoint TRACEPOINT(level) = { \
		sizeof(struct tracepoint), "lttng_ust_tracelog", "LTTNG_UST_TRACEPOINT_LOGLEVEL_" #level, 1, {0}}; \
	void lttng_ust__vtracelog_LTTNG_UST_TRACEPOINT_LOGLEVEL_##level( \
		const char *file, int line, const char *function, const char *format, va_list arguments) \
	{ \
		record(index, &TRACEPOINT(level), file, line, function, format, arguments); \
	} \
	void lttng_ust__tracelog_LTTNG_UST_TRACEPOINT_LOGLEVEL_##level( \
		const char *file, int line, const char *function, const char *format, ...) \
	{ \
		va_list arguments; \
		va_start(arguments, format); \
		record(index, &TRACEPOINT(level), file, line, function, format, arguments); \
		va_end(arguments); \
	}
LEVELS(DEFINE)

__attribute__((constructor)) static void on_load(void)
{
	int saved = errno;
	ichno_count_permanent();
	ichno_check_versions();
	if (ichno_is_needed()) {
		ichno_log_is_enabled(TRACEF, &lttng_ust_tracepoint_lttng_ust_tracef___event);
#define CHECK(index, level) ichno_log_is_enabled(index, &TRACEPOINT(level));
		LEVELS(CHECK)
	}
	errno = saved;
}

/* The program may have loaded another version of LTTng-UST with dlopen since it started. */
__attribute__((destructor)) static void on_exit_(void) { ichno_check_versions(); }

/* ichno.h: tracepoints for C11 and C++17, recorded by `ichno record`.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Declare each event once, at file scope, in a source file or in a header. No commas stand between
 * the fields.
 *
 *     ICHNO_EVENT(robot, scan, ICHNO_INFO,
 *         ICHNO_FIELD(uint32_t, cycle)
 *         ICHNO_STRING(sensor)
 *         ICHNO_SEQUENCE(double, distances))
 *
 *     ichno_trace(robot, scan, cycle, "lidar", distances, count);
 *
 * Tracepoints are safe in signal handlers, after fork and during exit, and keep errno. Names that
 * end in an underscore are not for programs to use.
 */
#ifndef ICHNO_H
#define ICHNO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
#include <type_traits>
#endif

/* Log levels. */
#define ICHNO_EMERGENCY 0
#define ICHNO_ALERT 1
#define ICHNO_CRITICAL 2
#define ICHNO_ERROR 3
#define ICHNO_WARNING 4
#define ICHNO_NOTICE 5
#define ICHNO_INFO 6
#define ICHNO_DEBUG 14

/* Fields, each with the arguments that it takes. A number's TYPE is any integer type, bool, float
 * or double. A pointer to another type than the declared one is a compile error. */
#define ICHNO_FIELD(type, name) (SCALAR_, type, ichno_f_##name, #name, 10, NULL) /* TYPE */
#define ICHNO_HEX(type, name) (SCALAR_, type, ichno_f_##name, #name, 16, NULL)   /* TYPE */
#define ICHNO_ENUM(labels, name) (SCALAR_, int32_t, ichno_f_##name, #name, 10, ichno_labels_##labels)
#define ICHNO_STRING(name) (STRING_, char, ichno_f_##name, #name, 0, 0) /* const char *, or NULL */
#define ICHNO_BYTES(name) (BYTES_, char, ichno_f_##name, #name, 0, 0)   /* const void *, size_t */
#define ICHNO_ARRAY(type, name, count) (ARRAY_, type, ichno_f_##name, #name, count, 0) /* const TYPE * */
#define ICHNO_SEQUENCE(type, name) (SEQUENCE_, type, ichno_f_##name, #name, 0, 0) /* const TYPE *, size_t */

/* The labels of an ICHNO_ENUM: ICHNO_LABELS(state, ICHNO_LABEL(IDLE), ICHNO_LABEL(MOVING)) */
#define ICHNO_LABELS(labels, ...) \
	__attribute__((unused)) static const struct ichno_label_ ichno_labels_##labels[] = {__VA_ARGS__, {NULL, 0}};
#define ICHNO_LABEL(constant) {#constant, (int32_t)(constant)}

/* ICHNO_EVENT(provider, name, level[, fields]) declares the event `provider:name`. */
#define ICHNO_EVENT(provider, name, ...) \
	ICHNO_DECLARE_(ichno_e_##provider##_##name, #provider ":" #name, __VA_ARGS__, , )

/* ICHNO_SPAN(provider, name, level[, fields]) declares `provider:name_begin`, which has the fields,
 * and `provider:name_end`. */
#define ICHNO_SPAN(provider, name, ...) \
	ICHNO_DECLARE_(ichno_e_##provider##_##name##_begin, #provider ":" #name "_begin", __VA_ARGS__, , ) \
	ICHNO_DECLARE_(ichno_e_##provider##_##name##_end, #provider ":" #name "_end", ICHNO_FIRST_(__VA_ARGS__, ), , )

/* ichno_trace(provider, name, arguments...) records an event. The arguments are not evaluated
 * unless it is enabled. */
#define ichno_trace(provider, ...) ICHNO_TRACE_(ichno_e_##provider##_##__VA_ARGS__, ICHNO_LAST_)
#define ichno_enabled(provider, name) ichno_is_on_(&ichno_e_##provider##_##name)

/* The two ends of a span, on one thread. */
#define ichno_begin(provider, ...) ICHNO_BEGIN_(ichno_e_##provider##_##__VA_ARGS__, ICHNO_LAST_)
#define ichno_end(provider, name) ICHNO_TRACE_(ichno_e_##provider##_##name##_end, ICHNO_LAST_)

/* Begins a span that ends when the enclosing block is left. */
#define ichno_scope(provider, ...) ICHNO_SCOPE_(ichno_e_##provider##_##__VA_ARGS__, ICHNO_LAST_)

#ifdef __cplusplus
extern "C" {
#endif

/* Has the recorder write what the rings hold now, and waits until it has. */
void ichno_snapshot(void);

/* ---- The rest is what the macros expand to. ---- */

struct ichno_label_ { const char *name; int64_t value; };
struct ichno_field_ {
	const char *name;
	uint8_t kind, bytes, base, shape;
	uint32_t count;
	const struct ichno_label_ *labels;
};
/* An event is looked up again whenever the generation is not one at which it has been. */
struct ichno_event_ {
	const uint64_t *generation;
	uint64_t disabled_at, enabled_at;
	uint32_t class_number, unused, level;
	const char *name;
	const struct ichno_field_ *fields;
};
struct ichno_room_ { char *data; void *writer; };
/* No argument converts to this, so one too many or too few is an error. */
struct ichno_last_ { char unused; };

bool ichno_look_up(struct ichno_event_ *event);
struct ichno_room_ ichno_reserve(uint32_t class_number, size_t size);
void ichno_commit(void *writer, char *end);

#ifdef __cplusplus
}
#define ICHNO_LAST_ ichno_last_()
#define ICHNO_ASSERT_ static_assert
#define ICHNO_POINTER_(type) const type *
#define ICHNO_KIND_(type) \
	(std::is_same<type, bool>::value ? 3 : std::is_floating_point<type>::value ? 2 : ((type)-1 < (type)1))
#define ICHNO_ADDRESS_(name) name
#else
#define ICHNO_LAST_ ((struct ichno_last_){0})
#define ICHNO_ASSERT_ _Static_assert
/* C only warns of a wrong pointer, unless the parameter is a transparent union. */
#define ICHNO_POINTER_(type) __typeof__(ICHNO_BY_TYPE_((type)0))
#define ICHNO_BY_TYPE_(value) _Generic(value, \
	bool: (ichno_to_0_){0}, char: (ichno_to_1_){0}, signed char: (ichno_to_2_){0}, \
	unsigned char: (ichno_to_3_){0}, short: (ichno_to_4_){0}, unsigned short: (ichno_to_5_){0}, \
	int: (ichno_to_6_){0}, unsigned: (ichno_to_7_){0}, long: (ichno_to_8_){0}, \
	unsigned long: (ichno_to_9_){0}, long long: (ichno_to_10_){0}, \
	unsigned long long: (ichno_to_11_){0}, float: (ichno_to_12_){0}, double: (ichno_to_13_){0})
#define ICHNO_TO_(number, type) \
	typedef union __attribute__((transparent_union)) { const type *address; } ichno_to_##number##_;
ICHNO_TO_(0, bool) ICHNO_TO_(1, char) ICHNO_TO_(2, signed char) ICHNO_TO_(3, unsigned char)
ICHNO_TO_(4, short) ICHNO_TO_(5, unsigned short) ICHNO_TO_(6, int) ICHNO_TO_(7, unsigned)
ICHNO_TO_(8, long) ICHNO_TO_(9, unsigned long) ICHNO_TO_(10, long long)
ICHNO_TO_(11, unsigned long long) ICHNO_TO_(12, float) ICHNO_TO_(13, double)
#define ICHNO_KIND_(type) _Generic((type)0, bool: 3, float: 2, double: 2, default: (type)-1 < (type)1)
#define ICHNO_ADDRESS_(name) name.address
#endif

__attribute__((unused)) static const uint64_t ichno_before_first_hit_ = UINT64_MAX - 1;

static inline bool ichno_is_on_(struct ichno_event_ *event)
{
	uint64_t now = __atomic_load_n(__atomic_load_n(&event->generation, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
	return __builtin_expect(now != __atomic_load_n(&event->disabled_at, __ATOMIC_RELAXED), 0) &&
		(now == __atomic_load_n(&event->enabled_at, __ATOMIC_ACQUIRE) || ichno_look_up(event));
}

static inline void ichno_end_scope_(struct ichno_event_ **end)
{
	if (ichno_is_on_(*end)) {
		struct ichno_room_ room = ichno_reserve(__atomic_load_n(&(*end)->class_number, __ATOMIC_RELAXED), 0);
		if (room.data)
			ichno_commit(room.writer, room.data);
	}
}

static inline char *ichno_put_(char *at, const void *data, size_t size)
{
	if (size)
		__builtin_memcpy(at, data, size);
	return at + size;
}

/* A count that no ring can hold gives a size that none can, without overflow. */
static inline uint64_t ichno_counted_size_(size_t count, size_t each)
{
	return 4 + (count < UINT32_MAX ? (uint64_t)count : UINT32_MAX) * each;
}

static inline char *ichno_put_counted_(char *at, const void *data, size_t count, size_t each)
{
	uint32_t length = (uint32_t)count;
	return ichno_put_(ichno_put_(at, &length, 4), data, count * each);
}

#define ICHNO_FIRST_(first, ...) first
#define ICHNO_JOIN_(a, b) ICHNO_PASTE_(a, b)
#define ICHNO_PASTE_(a, b) a##b

#define ICHNO_TRACE_(event, ...) \
	do { if (ichno_is_on_(&event)) __extension__ event##_emit_(__VA_ARGS__); } while (0)
#define ICHNO_BEGIN_(span, ...) ICHNO_TRACE_(span##_begin, __VA_ARGS__)
#define ICHNO_SCOPE_(span, ...) \
	ICHNO_BEGIN_(span, __VA_ARGS__); \
	struct ichno_event_ *ICHNO_JOIN_(ichno_scope_, __COUNTER__) \
		__attribute__((cleanup(ichno_end_scope_), unused)) = &span##_end

#define ICHNO_DECLARE_(event, name, level, fields, ...) \
	static const struct ichno_field_ event##_fields_[] = { \
		ICHNO_EACH_(ICHNO_DESCRIBE_A_ fields) {NULL, 0, 0, 0, 0, 0, NULL}}; \
	static struct ichno_event_ event = { \
		&ichno_before_first_hit_, UINT64_MAX, UINT64_MAX, 0, 0, level, name, event##_fields_}; \
	__attribute__((unused)) static inline void event##_emit_( \
		ICHNO_EACH_(ICHNO_PARAMETER_A_ fields) struct ichno_last_ ichno_last) \
	{ \
		uint64_t ichno_size = 0; \
		ICHNO_EACH_(ICHNO_MEASURE_A_ fields) \
		struct ichno_room_ ichno_room = ichno_reserve(__atomic_load_n(&event.class_number, __ATOMIC_RELAXED), \
			ichno_size < UINT32_MAX ? (size_t)ichno_size : UINT32_MAX); \
		char *ichno_at = ichno_room.data; \
		(void)ichno_last; \
		if (ichno_at) { \
			ICHNO_EACH_(ICHNO_WRITE_A_ fields) \
			ichno_commit(ichno_room.writer, ichno_at); \
		} \
	}

/* Fields are a run of parenthesized lists. Two macros take turns at eating one, so there can be any
 * number, and the name that is left over is pasted into one that expands to nothing. */
#define ICHNO_EACH_(...) ICHNO_FINISH_(__VA_ARGS__)
#define ICHNO_FINISH_(...) __VA_ARGS__##END_
#define ICHNO_DESCRIBE_A_(kind, ...) ICHNO_DESCRIBE_##kind(__VA_ARGS__) ICHNO_DESCRIBE_B_
#define ICHNO_DESCRIBE_B_(kind, ...) ICHNO_DESCRIBE_##kind(__VA_ARGS__) ICHNO_DESCRIBE_A_
#define ICHNO_DESCRIBE_A_END_
#define ICHNO_DESCRIBE_B_END_
#define ICHNO_PARAMETER_A_(kind, ...) ICHNO_PARAMETER_##kind(__VA_ARGS__) ICHNO_PARAMETER_B_
#define ICHNO_PARAMETER_B_(kind, ...) ICHNO_PARAMETER_##kind(__VA_ARGS__) ICHNO_PARAMETER_A_
#define ICHNO_PARAMETER_A_END_
#define ICHNO_PARAMETER_B_END_
#define ICHNO_MEASURE_A_(kind, ...) ICHNO_MEASURE_##kind(__VA_ARGS__) ICHNO_MEASURE_B_
#define ICHNO_MEASURE_B_(kind, ...) ICHNO_MEASURE_##kind(__VA_ARGS__) ICHNO_MEASURE_A_
#define ICHNO_MEASURE_A_END_
#define ICHNO_MEASURE_B_END_
#define ICHNO_WRITE_A_(kind, ...) ICHNO_WRITE_##kind(__VA_ARGS__) ICHNO_WRITE_B_
#define ICHNO_WRITE_B_(kind, ...) ICHNO_WRITE_##kind(__VA_ARGS__) ICHNO_WRITE_A_
#define ICHNO_WRITE_A_END_
#define ICHNO_WRITE_B_END_

#define ICHNO_DESCRIBE_SCALAR_(type, v, name, base, labels) {name, ICHNO_KIND_(type), sizeof(type), base, 0, 0, labels},
#define ICHNO_DESCRIBE_STRING_(type, v, name, ...) {name, 4, 1, 10, 0, 0, NULL},
#define ICHNO_DESCRIBE_BYTES_(type, v, name, ...) {name, 6, 1, 16, 2, 0, NULL},
#define ICHNO_DESCRIBE_ARRAY_(type, v, name, count, ...) {name, ICHNO_KIND_(type), sizeof(type), 10, 1, count, NULL},
#define ICHNO_DESCRIBE_SEQUENCE_(type, v, name, ...) {name, ICHNO_KIND_(type), sizeof(type), 10, 2, 0, NULL},

#define ICHNO_PARAMETER_SCALAR_(type, v, ...) type v,
#define ICHNO_PARAMETER_STRING_(type, v, ...) const char *v,
#define ICHNO_PARAMETER_BYTES_(type, v, ...) const void *v, size_t v##_count_,
#define ICHNO_PARAMETER_ARRAY_(type, v, ...) ICHNO_POINTER_(type) v,
#define ICHNO_PARAMETER_SEQUENCE_(type, v, ...) ICHNO_POINTER_(type) v, size_t v##_count_,

#define ICHNO_NUMBER_(type) ICHNO_ASSERT_(sizeof((type)1 * 1) && sizeof(type) <= 8, "a number has at most 64 bits");
#define ICHNO_MEASURE_SCALAR_(type, v, ...) ICHNO_NUMBER_(type) ichno_size += sizeof(type);
#define ICHNO_MEASURE_STRING_(type, v, ...) \
	v = v ? v : "(null)"; \
	size_t v##_count_ = __builtin_strlen(v); \
	ichno_size += v##_count_ + 1;
#define ICHNO_MEASURE_BYTES_(type, v, ...) ichno_size += ichno_counted_size_(v##_count_, 1);
#define ICHNO_MEASURE_ARRAY_(type, v, name, count, ...) ICHNO_NUMBER_(type) ichno_size += (count) * sizeof(type);
#define ICHNO_MEASURE_SEQUENCE_(type, v, ...) ICHNO_NUMBER_(type) ichno_size += ichno_counted_size_(v##_count_, sizeof(type));

#define ICHNO_WRITE_SCALAR_(type, v, ...) ichno_at = ichno_put_(ichno_at, &v, sizeof(type));
#define ICHNO_WRITE_STRING_(type, v, ...) ichno_at = ichno_put_(ichno_put_(ichno_at, v, v##_count_), "", 1);
#define ICHNO_WRITE_BYTES_(type, v, ...) ichno_at = ichno_put_counted_(ichno_at, v, v##_count_, 1);
#define ICHNO_WRITE_ARRAY_(type, v, name, count, ...) ichno_at = ichno_put_(ichno_at, ICHNO_ADDRESS_(v), (count) * sizeof(type));
#define ICHNO_WRITE_SEQUENCE_(type, v, ...) ichno_at = ichno_put_counted_(ichno_at, ICHNO_ADDRESS_(v), v##_count_, sizeof(type));

#endif

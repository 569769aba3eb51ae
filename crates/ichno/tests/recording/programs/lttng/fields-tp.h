/* A provider that uses every field macro of LTTng-UST 2.13. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER every
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "./fields-tp.h"

#if !defined(FIELDS_TP_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define FIELDS_TP_H
#include <lttng/tracepoint.h>
#include <stdint.h>

LTTNG_UST_TRACEPOINT_EVENT(every, integers, LTTNG_UST_TP_ARGS(int64_t, n), LTTNG_UST_TP_FIELDS(
	lttng_ust_field_integer(int8_t, i8, n)
	lttng_ust_field_integer(uint64_t, u64, n)
	lttng_ust_field_integer(uint8_t, u8, n)
	lttng_ust_field_integer(int16_t, i16, n)
	lttng_ust_field_integer_nowrite(int, unwritten, n)
	lttng_ust_field_integer(int64_t, i64, n)
	lttng_ust_field_integer_hex(uint32_t, hex, n)
	lttng_ust_field_integer_hex(int16_t, signed_hex, n)
	lttng_ust_field_integer_hex(void *, pointer, (void *)n)
	lttng_ust_field_integer_network(uint32_t, network, n)
	lttng_ust_field_integer_network_hex(uint16_t, network_hex, n)
	lttng_ust_field_integer(int, _underscored, n)
	lttng_ust_field_integer(int, event, n)))

LTTNG_UST_TRACEPOINT_EVENT(every, reals, LTTNG_UST_TP_ARGS(double, x, int, unused), LTTNG_UST_TP_FIELDS(
	lttng_ust_field_float(float, single, x)
	lttng_ust_field_float_nowrite(double, unwritten, x)
	lttng_ust_field_float(double, wide, x)
	lttng_ust_field_unused(unused)))

LTTNG_UST_TRACEPOINT_EVENT(every, texts, LTTNG_UST_TP_ARGS(const char *, text, const char *, padded, size_t, length),
	LTTNG_UST_TP_FIELDS(
	lttng_ust_field_string(string, text)
	lttng_ust_field_string_nowrite(unwritten, text)
	lttng_ust_field_array_text(char, array, padded, 6)
	lttng_ust_field_array_text_nowrite(char, unwritten_array, padded, 6)
	lttng_ust_field_sequence_text(char, sequence, padded, size_t, length)
	lttng_ust_field_sequence_text_nowrite(char, unwritten_sequence, padded, size_t, length)
	lttng_ust_field_integer(uint16_t, after, 7)))

LTTNG_UST_TRACEPOINT_EVENT(every, lists, LTTNG_UST_TP_ARGS(const int32_t *, items, unsigned, count), LTTNG_UST_TP_FIELDS(
	lttng_ust_field_integer(uint8_t, before, 1)
	lttng_ust_field_array(int32_t, array, items, 3)
	lttng_ust_field_array_nowrite(int32_t, unwritten, items, 3)
	lttng_ust_field_array_hex(uint8_t, array_hex, items, 5)
	lttng_ust_field_array_network(uint32_t, array_network, items, 2)
	lttng_ust_field_array_network_hex(uint16_t, array_network_hex, items, 2)
	lttng_ust_field_sequence(int32_t, sequence, items, uint8_t, count)
	lttng_ust_field_sequence_nowrite(int32_t, unwritten_sequence, items, unsigned, count)
	lttng_ust_field_sequence_hex(uint64_t, sequence_hex, items, uint16_t, count / 2)
	lttng_ust_field_sequence_network(int32_t, sequence_network, items, size_t, count)
	lttng_ust_field_sequence_network_hex(uint16_t, sequence_network_hex, items, unsigned, count)))

LTTNG_UST_TRACEPOINT_ENUM(every, state, LTTNG_UST_TP_ENUM_VALUES(
	lttng_ust_field_enum_auto("ZERO")
	lttng_ust_field_enum_value("FAULT", -1)
	lttng_ust_field_enum_range("SOME \"RANGE\"", 3, 5)
	lttng_ust_field_enum_auto("SIX")
	lttng_ust_field_enum_value("FAULT", 9)))
LTTNG_UST_TRACEPOINT_ENUM(every, size, LTTNG_UST_TP_ENUM_VALUES(
	lttng_ust_field_enum_range("SMALL", 0U, 5U)
	lttng_ust_field_enum_value("HUGE", UINT64_MAX)))

LTTNG_UST_TRACEPOINT_EVENT(every, enums, LTTNG_UST_TP_ARGS(int, n), LTTNG_UST_TP_FIELDS(
	lttng_ust_field_enum(every, state, int8_t, narrow, n)
	lttng_ust_field_enum_nowrite(every, state, int, unwritten, n)
	lttng_ust_field_enum(every, size, uint64_t, wide, n)))

LTTNG_UST_TRACEPOINT_EVENT(every, nothing, LTTNG_UST_TP_ARGS(), LTTNG_UST_TP_FIELDS())
LTTNG_UST_TRACEPOINT_MODEL_EMF_URI(every, nothing, "urn:every:nothing")

LTTNG_UST_TRACEPOINT_EVENT_CLASS(every, counted, LTTNG_UST_TP_ARGS(int, n),
	LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(int, seq, n)))
LTTNG_UST_TRACEPOINT_EVENT_INSTANCE(every, counted, every, severe, LTTNG_UST_TP_ARGS(int, n))
LTTNG_UST_TRACEPOINT_LOGLEVEL(every, severe, LTTNG_UST_TRACEPOINT_LOGLEVEL_ERR)
LTTNG_UST_TRACEPOINT_EVENT_INSTANCE(every, counted, every, mild, LTTNG_UST_TP_ARGS(int, n))
LTTNG_UST_TRACEPOINT_LOGLEVEL(every, mild, LTTNG_UST_TRACEPOINT_LOGLEVEL_DEBUG_MODULE)

#endif
#include <lttng/tracepoint-event.h>

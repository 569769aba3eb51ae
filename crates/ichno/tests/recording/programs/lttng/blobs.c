/* A provider of version 4 with both kinds of blob, as LTTng-UST 2.16 would build it. It is written
 * out without the field macros, so that it also compiles with the headers of 2.13. */
#include <lttng/tracepoint.h>
#include <lttng/ust-events.h>
#include <lttng/ust-ringbuffer-context.h>

enum { FIXED_BLOB = 8, VARIABLE_BLOB = 9 };

static const struct fixed_blob {
	int type;
	uint32_t struct_size;
	unsigned long length;
	const char *media_type;
} digest_type = {FIXED_BLOB, sizeof(struct fixed_blob), 3, "application/octet-stream"};

static const struct variable_blob {
	int type;
	uint32_t struct_size;
	const char *length_name;
	const char *media_type;
} body_type = {VARIABLE_BLOB, sizeof(struct variable_blob), NULL, NULL};

static const struct lttng_ust_type_integer size_type = {
	.parent = {lttng_ust_type_integer},
	.struct_size = sizeof size_type,
	.size = 8 * sizeof(size_t),
	.alignment = 8,
	.base = 10,
};

#define FIELD(field_name, field_type) \
	&(const struct lttng_ust_event_field){ \
		.struct_size = sizeof(struct lttng_ust_event_field), \
		.name = field_name, \
		.type = (const void *)&field_type, \
	}

static const struct lttng_ust_event_field *const fields[] = {
	FIELD("digest", digest_type),
	FIELD("_body_length", size_type),
	FIELD("body", body_type),
	FIELD("last", size_type),
};

static void probe(void *data, const void *body, size_t length)
{
	struct lttng_ust_event_recorder *recorder = ((struct lttng_ust_event_common *)data)->child;
	struct lttng_ust_channel_buffer_ops *operations = recorder->chan->ops;
	struct lttng_ust_ring_buffer_ctx context;
	const size_t last = 7;

	lttng_ust_ring_buffer_ctx_init(&context, recorder, 3 + sizeof length + length + sizeof last, 1, NULL);
	if (operations->event_reserve(&context) < 0)
		return;
	operations->event_write(&context, "\xDE\x00\xAD", 3, 1);
	operations->event_write(&context, &length, sizeof length, 1);
	operations->event_write(&context, body, length, 1);
	operations->event_write(&context, &last, sizeof last, 1);
	operations->event_commit(&context);
}

static const struct lttng_ust_probe_desc provider;

static const struct lttng_ust_tracepoint_class class = {
	.struct_size = sizeof class,
	.fields = fields,
	.nr_fields = sizeof fields / sizeof *fields,
	.probe_callback = (void (*)(void))probe,
	.signature = "const void *, body, size_t, length",
	.probe_desc = &provider,
};

static const struct lttng_ust_event_desc event = {
	.struct_size = sizeof event,
	.event_name = "packet",
	.probe_desc = &provider,
	.tp_class = &class,
};

static const struct lttng_ust_probe_desc provider = {
	.struct_size = sizeof provider,
	.provider_name = "blobs",
	.event_desc = (const struct lttng_ust_event_desc *const[]){&event},
	.nr_events = 1,
	.major = 4,
};

int lttng_ust_tracepoint_module_register(struct lttng_ust_tracepoint *const *first, int count);

int main(void)
{
	static struct lttng_ust_tracepoint tracepoint = {
		.struct_size = sizeof tracepoint,
		.provider_name = "blobs",
		.event_name = "packet",
		.signature = "const void *, body, size_t, length",
	};
	static struct lttng_ust_tracepoint *const tracepoints[] = {&tracepoint};

	struct lttng_ust_registered_probe *registered = lttng_ust_probe_register(&provider);
	lttng_ust_tracepoint_module_register(tracepoints, 1);
	if (!tracepoint.state)
		return 1;
	void (*call)(void *, const void *, size_t) = (void *)tracepoint.probes->func;
	call(tracepoint.probes->data, "\x00\xFF", 2);
	call(tracepoint.probes->data, NULL, 0);
	lttng_ust_probe_unregister(registered);
	return 0;
}

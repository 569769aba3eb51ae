/* controlling FOLDER COMMAND: drives a session and a snapshot session through liblttng-ctl, with the
 * calls that ROS 2's tools make, and prints what each returns. COMMAND runs while they record. */
#include <lttng/clear-handle.h>
#include <lttng/clear.h>
#include <lttng/lttng.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHOW(call) printf("%s = %d\n", #call, (int)(call))

static struct lttng_domain domain = { .type = LTTNG_DOMAIN_UST, .buf_type = LTTNG_BUFFER_PER_UID };

static int enable(struct lttng_handle *handle, const char *name, const char *filter)
{
	struct lttng_event *event = lttng_event_create();
	strcpy(event->name, name);
	event->type = LTTNG_EVENT_TRACEPOINT;
	int status = filter ? lttng_enable_event_with_filter(handle, event, "ros2", filter)
			    : lttng_enable_event(handle, event, "ros2");
	lttng_event_destroy(event);
	return status;
}

static void set_up(const char *session)
{
	struct lttng_handle *handle = lttng_create_handle(session, &domain);
	struct lttng_channel *channel = lttng_channel_create(&domain);
	SHOW(channel->attr.subbuf_size);
	strcpy(channel->name, "ros2");
	channel->attr.overwrite = 0;
	channel->attr.subbuf_size = 8 * 4096;
	channel->attr.num_subbuf = 2;
	channel->attr.read_timer_interval = 200;
	channel->attr.output = LTTNG_EVENT_MMAP;
	SHOW(lttng_enable_channel(handle, channel));
	lttng_channel_destroy(channel);

	SHOW(enable(handle, "app:init", NULL));
	SHOW(enable(handle, "app:init", NULL));
	SHOW(enable(handle, "app:tick", "seq & 1 == 1"));
	SHOW(enable(handle, "app:reply", "id >"));
	int contexts[] = { LTTNG_EVENT_CONTEXT_PROCNAME, LTTNG_EVENT_CONTEXT_VPID, LTTNG_EVENT_CONTEXT_VTID };
	for (int i = 0; i < 3; i++)
		SHOW(lttng_add_context(handle, &(struct lttng_event_context){ contexts[i] }, NULL, "ros2"));

	struct lttng_channel *channels;
	SHOW(lttng_list_channels(handle, &channels));
	printf("channel %s %d\n", channels->name, channels->enabled);
	free(channels);
	struct lttng_event *events;
	SHOW(lttng_list_events(handle, "ros2", &events));
	free(events);
	lttng_destroy_handle(handle);

	SHOW(lttng_start_tracing(session));
	SHOW(lttng_start_tracing(session));
}

static void list_sessions(void)
{
	struct lttng_session *sessions = NULL;
	int count = lttng_list_sessions(&sessions);
	for (int i = 0; i < count; i++)
		printf("session %s %d %d\n", sessions[i].name, sessions[i].enabled, sessions[i].snapshot_mode);
	free(sessions);
}

int main(int argc, char **argv)
{
	char path[4096];
	struct lttng_clear_handle *clearing;
	enum lttng_error_code result;

	if (argc != 3)
		return 2;
	setvbuf(stdout, NULL, _IONBF, 0);
	SHOW(lttng_session_daemon_alive());
	SHOW(lttng_start_tracing("absent"));
	snprintf(path, sizeof path, "%s/runtime", argv[1]);
	SHOW(lttng_create_session("runtime", path));
	SHOW(lttng_create_session("runtime", path));
	SHOW(lttng_create_session("a/b", path));
	set_up("runtime");
	list_sessions();
	SHOW(lttng_snapshot_record("runtime", NULL, 1));

	SHOW(lttng_create_session_snapshot("flight", NULL));
	struct lttng_snapshot_output *output = lttng_snapshot_output_create();
	snprintf(path, sizeof path, "file://%s/flight", argv[1]);
	SHOW(lttng_snapshot_output_set_size(0, output));
	SHOW(lttng_snapshot_output_set_name("shot", output));
	SHOW(lttng_snapshot_output_set_ctrl_url(path, output));
	SHOW(lttng_snapshot_add_output("flight", output));
	lttng_snapshot_output_destroy(output);
	set_up("flight");

	for (int turn = 0; turn < 2; turn++) {
		SHOW(system(argv[2]));
		SHOW(lttng_snapshot_record("flight", NULL, 1));
		SHOW(lttng_clear_session("flight", &clearing));
		SHOW(lttng_clear_handle_wait_for_completion(clearing, -1));
		SHOW(lttng_clear_handle_get_result(clearing, &result));
		SHOW(result);
		lttng_clear_handle_destroy(clearing);
	}
	SHOW(lttng_destroy_session("flight"));
	SHOW(lttng_stop_tracing("runtime"));
	SHOW(lttng_stop_tracing("runtime"));
	list_sessions();
	SHOW(lttng_destroy_session("runtime"));
	list_sessions();
	puts(lttng_strerror(-LTTNG_ERR_SESS_NOT_FOUND));
}

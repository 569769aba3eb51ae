/* Registers a provider for an interface that does not exist yet. */
#include <lttng/ust-events.h>
#include <stdio.h>

int main(void)
{
	static const struct lttng_ust_probe_desc provider = {
		.struct_size = sizeof provider,
		.provider_name = "future",
		.major = 5,
	};
	lttng_ust_probe_unregister(lttng_ust_probe_register(&provider));
	return puts("unharmed") < 0;
}

/* Writes three bursts of events. With `--buffer-size 4K`, each is more than the buffer holds. */
#include <ichno.h>
#include <unistd.h>

enum { BURSTS = 3, EVENTS = 300 };

ICHNO_EVENT(burst, item, ICHNO_INFO, ICHNO_FIELD(uint32_t, number))

int main(void)
{
	for (uint32_t number = 0; number < BURSTS * EVENTS; number++) {
		if (number % EVENTS == 0)
			usleep(100000);
		ichno_trace(burst, item, number);
	}
}

/* A 1 kHz control loop that logs its sensor's readings, and sometimes stalls. */
#include <ichno.h>
#include <math.h>
#include <unistd.h>

enum { CYCLES = 1000, BEAMS = 32 };

ICHNO_EVENT(control, cycle, ICHNO_INFO,
	ICHNO_FIELD(uint32_t, number)
	ICHNO_FIELD(double, speed)
	ICHNO_ARRAY(double, distances, BEAMS))

static void read_sensor(uint32_t cycle, double *distances)
{
	for (int beam = 0; beam < BEAMS; beam++)
		distances[beam] = 2.5 + sin(cycle / 90.0 + beam / 5.0);
	if (cycle % 300 == 250)
		distances[cycle / 100] = NAN;
}

static void reset_sensor(void)
{
	usleep(120000);
}

int main(void)
{
	for (uint32_t cycle = 0; cycle < CYCLES; cycle++) {
		double distances[BEAMS], sum = 0;

		read_sensor(cycle, distances);
		for (int beam = 0; beam < BEAMS; beam++)
			sum += distances[beam];
		ichno_trace(control, cycle, cycle, sum / BEAMS, distances);
		if (isnan(sum))
			reset_sensor();
		usleep(1000);
	}
}

/* A control loop that records a span for each cycle, and every kind of field. It is also C++.
 *
 *     cc robot.c $(pkg-config --cflags --libs ichno) -o robot
 *     ichno record --print -o trace -- ./robot
 */
#include <ichno.h>

enum state { Fault = -1, Moving = 1 };
ICHNO_LABELS(state, ICHNO_LABEL(Fault), ICHNO_LABEL(Moving))

ICHNO_SPAN(robot, cycle, ICHNO_INFO, ICHNO_FIELD(uint32_t, number))

ICHNO_EVENT(robot, scan, ICHNO_INFO,
	ICHNO_STRING(sensor)
	ICHNO_ARRAY(float, pose, 2)
	ICHNO_SEQUENCE(double, distances))

ICHNO_EVENT(robot, motor, ICHNO_DEBUG,
	ICHNO_ENUM(state, state)
	ICHNO_FIELD(bool, loop))

ICHNO_EVENT(robot, fault, ICHNO_ERROR,
	ICHNO_ENUM(state, state)
	ICHNO_HEX(uint16_t, code)
	ICHNO_BYTES(reply))

int main(void)
{
	const float pose[] = {1.5f, -2.0f};
	double distances[] = {0.1, 1.1};

	for (uint32_t cycle = 0; cycle < 2; cycle++) {
		ichno_scope(robot, cycle, cycle);
		ichno_trace(robot, scan, "lidar", pose, distances, cycle + 1);
		ichno_trace(robot, motor, Moving, true);
	}
	ichno_trace(robot, fault, Fault, 0x1F, "\x01\xFF", 2);
	return 0;
}

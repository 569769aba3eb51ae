/* Goes through the spans 0 to 9. */
#include <ichno.h>

ICHNO_SPAN(app, step, ICHNO_INFO, ICHNO_FIELD(int, number))

int main(void)
{
	for (int number = 0; number < 10; number++) {
		ichno_scope(app, step, number);
	}
}

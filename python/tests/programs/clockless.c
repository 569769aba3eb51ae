/* Forbids itself the clock, and then asks for a snapshot. */
#include <ichno.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

ICHNO_EVENT(app, start, ICHNO_INFO, ICHNO_FIELD(int, n))

int main(void)
{
	ichno_trace(app, start, 1);
	prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
	ichno_snapshot();
	syscall(SYS_exit, write(1, "done\n", 5) != 5);
}

/* Handles the requests 0 to 19, and prints its user. Every tenth request takes 60 ms. */
#include <stdio.h>
#include <sys/sdt.h>
#include <unistd.h>

struct request {
	int size;
	const char *path;
};

__attribute__((noipa)) int check(int size)
{
	return 2 * size;
}

__attribute__((noipa)) int fetch(int size)
{
	if (size % 10 == 9)
		usleep(60000);
	return check(size) + 1;
}

__attribute__((noipa)) int handle(const struct request *request, unsigned frame)
{
	int result = fetch(request->size) - 6;
	STAP_PROBE2(shop, request__done, request->size, result);
	return result + (frame & 0);
}

int main(void)
{
	for (int size = 0; size < 20; size++)
		handle(&(struct request){ size, size % 2 ? "/odd" : "/even" }, 4000000000u);
	printf("user %d\n", getuid());
}

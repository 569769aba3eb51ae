// failing SCENE: calls that leave by exceptions.
#include <unistd.h>

#include <cstdio>
#include <stdexcept>
#include <string>

#define KEPT extern "C" __attribute__((noipa))

KEPT int parse(int depth)
{
	if (depth == 1)
		throw depth;
	volatile int inner = depth > 1 ? parse(depth - 1) : 0;
	return inner + 1;
}

// It returns normally, after it has caught 200 exceptions that each crossed 10 calls.
KEPT int serve()
{
	int failures = 0;
	for (int i = 0; i < 200; i++) {
		try {
			parse(10);
		} catch (int) {
			failures++;
		}
	}
	return failures;
}

// One request in ten is slow, and throws.
KEPT int request(int number)
{
	if (number % 10 == 5) {
		usleep(40000);
		throw std::runtime_error("timed out");
	}
	usleep(100);
	return number;
}

KEPT long hot(long x)
{
	return x * 3 + 1;
}

// It is never called, and ends in a tail call.
KEPT long cold(long x)
{
	return hot(x + 7);
}

static int make_requests()
{
	int failures = 0;
	for (int number = 0; number < 50; number++) {
		try {
			request(number);
		} catch (const std::exception &) {
			failures++;
		}
	}
	return failures;
}

// A probe in hot() would show in its bytes.
static void print_hot_code()
{
	auto code = reinterpret_cast<const volatile unsigned char *>(hot);
	do
		std::printf("%02x", *code);
	while (*code++ != 0xc3);
}

int main(int argc, char **argv)
{
	std::string scene = argc > 1 ? argv[1] : "";
	if (scene == "serve")
		std::printf("%d failures\n", serve());
	else if (scene == "requests")
		std::printf("%d failures\n", make_requests());
	else if (scene == "hot")
		print_hot_code();
	else
		return 2;
}

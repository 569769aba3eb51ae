// Turns a bad pointer and a division by zero into exceptions. It needs -fnon-call-exceptions.
#include <csignal>
#include <cstdio>

static volatile long total;

extern "C" __attribute__((noipa)) int load(int *pointer)
{
	total++;
	total++;
	return *pointer + total;
}

extern "C" __attribute__((noipa)) int divide(int a, int b)
{
	return a / b;
}

static void raise_exception(int number)
{
	throw number;
}

int main()
{
	struct sigaction action = {};
	action.sa_handler = raise_exception;
	action.sa_flags = SA_NODEFER;
	sigaction(SIGSEGV, &action, nullptr);
	sigaction(SIGFPE, &action, nullptr);
	for (int turn = 0; turn < 2; turn++) {
		try {
			printf("%d\n", turn ? load(nullptr) : divide(1, 0));
		} catch (int number) {
			printf("caught %d\n", number);
		}
	}
}

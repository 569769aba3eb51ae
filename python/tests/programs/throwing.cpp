// Exceptions and cancellation cross `Arm::move`. It prints what its handlers and destructors saw.
#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <stdexcept>

static int cleaned;
struct Guard {
	~Guard() { cleaned++; }
};

namespace robot {
struct Arm {
	int position = 0;
	int move(int distance);
};

__attribute__((noipa)) int check(int distance)
{
	if (distance == 100)
		pthread_exit(nullptr);
	if (distance == 200)
		pause();
	if (distance % 4 == 0)
		throw std::runtime_error("blocked");
	return distance;
}

__attribute__((noipa)) int forward(int distance)
{
	return check(distance + 0x100 * (distance < 0));
}

__attribute__((noipa)) int Arm::move(int distance)
{
	Guard guard;
	return position += forward(distance);
}
}

int main()
{
	static robot::Arm arm;
	int caught = 0;
	for (int distance = 0; distance < 12; distance++) {
		try {
			arm.move(distance);
		} catch (const std::exception &) {
			caught++;
		}
	}
	for (long distance : { 100, 200 }) {
		pthread_t thread;
		auto work = [](void *distance) { return Guard(), arm.move((long)distance), distance; };
		pthread_create(&thread, nullptr, work, (void *)distance);
		if (distance == 200)
			pthread_cancel(thread);
		pthread_join(thread, nullptr);
	}
	printf("caught %d cleaned %d at %d\n", caught, cleaned, arm.position);
}

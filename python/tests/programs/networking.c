/* Sets two options that have one number, and sends port 9 a datagram of 2,000 bytes. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

int main(void)
{
	int stream = socket(AF_INET, SOCK_STREAM, 0);
	int on = 1;
	setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
	setsockopt(stream, IPPROTO_IP, IP_TOS, &on, sizeof on);

	char data[2000];
	struct sockaddr_in to = { AF_INET, htons(9), { htonl(INADDR_LOOPBACK) } };
	memset(data, 1, sizeof data);
	sendto(socket(AF_INET, SOCK_DGRAM, 0), data, sizeof data, 0, (void *)&to, sizeof to);
}

/* Makes a known number of system calls, among them a TCP exchange with itself on the loopback. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void exchange(void) {
  struct sockaddr_in peer, address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
  int ends[2];
  char bytes[5];
  if (bind(listener, (void *)&address, size) || listen(listener, 1) ||
      getsockname(listener, (void *)&address, &size) || connect(client, (void *)&address, size) ||
      write(client, "hello", 5) != 5 || read(accept(listener, (void *)&peer, &size), bytes, 5) != 5 ||
      pipe(ends))
    abort();
  printf("%d\n", ntohs(address.sin_port));
}

__attribute__((noipa)) void save(void) {
  int file = open("saved", O_CREAT | O_WRONLY, 0600);
  if (write(file, "text", 4) != 4 || fsync(file) || close(file)) abort();
}

int main(int count, char **words) {
  for (long call = atol(count > 1 ? words[1] : "7"); call > 0; call--) syscall(SYS_getppid);
  open("/no/such/file", O_RDONLY);
  save();
  rename("saved", "renamed");
  *(volatile char *)mmap((void *)0x7700000000, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
  usleep(2000);
  if (fork() == 0) _exit(syscall(SYS_getuid) < 0);
  wait(NULL);
  exchange();
}

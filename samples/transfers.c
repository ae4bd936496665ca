// Each function reads or writes 6,000 bytes in one way. It prints only what `prints` does.
#include "spend.h"
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define WAY(name) OWN_FRAME static void name(void)
#define REPEAT(times, statement) for (int round = 0; round < (times); round++) if (!(statement)) abort()

static char buffer[1000];
static struct iovec halves[] = {{buffer, 500}, {buffer, 500}};
static int file, pair[2];
static FILE *stream;

WAY(writes) { REPEAT(2, write(file, buffer, 1000) + pwrite(file, buffer, 1000, 0) + writev(file, halves, 2) == 3000); }
WAY(reads) { REPEAT(2, pread(file, buffer, 1000, 0) + preadv(file, halves, 2, 0) + read(open("bytes", 0), buffer, 1000) == 3000); }
WAY(sends) { REPEAT(3, send(*pair, buffer, 1000, 0) + sendmsg(*pair, &(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}, 0) == 2000); }
WAY(receives) { REPEAT(6, recv(pair[1], buffer, 1000, MSG_PEEK) > 0 && recv(pair[1], buffer, 1000, 0) == 1000); }

WAY(puts_items) { REPEAT(600, fwrite("12345", 1, 5, stream) && fputs("678", stream) >= 0 && fputc('9', stream) && putc('\n', stream)); }
WAY(formats) { REPEAT(300, fprintf(stream, "%d %.1f %s %d %d %d %d\n", 1, 2.5, "three", 4, 5, 6, 7) == 20); }
WAY(puts_inline) { REPEAT(6000, putc_unlocked('x', stream)); fflush(stream); }
WAY(gets_items) { REPEAT(600, fread(buffer, 1, 4, stream) && ungetc(getc(stream), stream) && fgets(buffer, 100, stream)); }

WAY(scans) {
  int whole;
  float part;
  REPEAT(300, fscanf(stream, "%*d %f %s %*d %*d %*d %d", &part, buffer, &whole) == 3 && getc(stream) == '\n' && part + whole == 9.5);
}

WAY(gets_inline) { REPEAT(6000, getc_unlocked(stream) == 'x'); fseek(stream, -6000, SEEK_END); }
WAY(gets_part_of_an_item) { REPEAT(1, !fread(malloc(7000), 7000, 1, stream)); fseek(stream, -6000, SEEK_END); }
WAY(scans_a_long_word) { REPEAT(1, !fscanf(stream, "%*s")); fclose(stream); }
WAY(prints) { REPEAT(1000, printf("%05d\n", round) == 6); }
WAY(stays_in_memory) { REPEAT(6, fwrite(buffer, 1000, 1, fmemopen(0, 2000, "w")) && snprintf(buffer, 9, "%d", round)); }

int main(void) {
  file = open("bytes", O_RDWR | O_CREAT, 0600), stream = fopen("text", "w+");
  socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
  writes(), reads(), sends(), receives();
  puts_items(), formats(), puts_inline();
  rewind(stream);
  gets_items(), scans(), gets_inline(), gets_part_of_an_item(), scans_a_long_word();
  prints(), stays_in_memory();
}

// Has one of each thing that debug information describes.
#include <sys/sdt.h>

struct item {
    struct item *next;
    unsigned small : 3;
    union { long whole; char text[2][4]; };
    enum { OLD, NEW } age;
    double weight;
};

long total;
extern long report(const char *, long);

static inline long weigh(const struct item *item) { return item->whole * item->small; }

long sum(struct item *items, int limit) {
    for (struct item *item = items; item; item = item->next) {
        if (!limit--)
            goto done;
        total += weigh(item);
    }
    STAP_PROBE2(seed, summed, total, items);
done:
    return report("sum", total);
}

struct item copy(struct item item) { return item; }

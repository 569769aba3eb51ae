// Has a place for each kind of probe point in a program, and a list to follow.
#include <sys/sdt.h>
#include <unistd.h>

struct Node {
    int value;
    Node *next;
    struct { short x, y; } corner;
    const char *name;
};

int scale(int number) { return 2 * number; }
int scale(const char *text, int number) { return text[0] + number; }
int helper(int number) { return number + 1; }

int walk(Node *list) {
    int total = helper(0);
    for (Node *node = list; node; node = node->next)
        total += node->value;
    if (total > 0)
        goto done;
    total = 0;
done:
    STAP_PROBE1(points, walked, total);
    return total;
}

static Node nodes[40];
int main() {
    for (int index = 0; index < 40; index++)
        nodes[index] = {index + 1, index == 9 || index == 39 ? nullptr : &nodes[index + 1], {3, -4}, "node"};
    scale(1);
    scale("a", 2);
    helper(5);
    walk(&nodes[0]);
    for (int turn = 0; turn < 3; turn++)
        getppid();
    Node *longer = &nodes[10];
    return longer->value != 11;
}

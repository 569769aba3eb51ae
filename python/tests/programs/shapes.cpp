// Compiled once with -DMAIN and once without, so that two units share the same types.
namespace geometry {
enum class Colour { red = 1, green = 2 };

struct Point {
    int x, y;
};

struct Shape {
    struct Edge {
        long length;
    };
    Point corner;
    Colour colour;
    Edge *edge;
};
}

long area(geometry::Shape *shape, long scale);

#ifdef MAIN
int main()
{
    geometry::Shape::Edge edge = {40};
    geometry::Shape shape = {{3, -4}, geometry::Colour::green, &edge};
    return area(&shape, 5) != 600;
}
#else
long calls = 70;

long area(geometry::Shape *shape, long scale)
{
    calls++;
    return shape->corner.x * shape->edge->length * scale;
}
#endif

import java.util.HashMap;
import java.util.Map;

/** Busy ROUNDS: keeps the JVM's compilers, collector, signals and threads busy, and prints sums. */
public class Busy extends Thread {
    private final int rounds;
    private long sum;

    Busy(int rounds) {
        this.rounds = rounds;
    }

    static int descend(int depth) {
        return depth == 0 ? new Throwable().getStackTrace().length : descend(depth - 1) + 1;
    }

    @Override
    public void run() {
        Map<Integer, String> kept = new HashMap<>();
        for (int number = 0; number < rounds; number++) {
            kept.put(number % 5000, number % 101 == 0 ? null : Integer.toHexString(number * 31));
            try {
                // The JVM finds a null reference by the fault that it causes.
                sum = sum * 31 + kept.get(number % 5000).hashCode();
            } catch (NullPointerException error) {
                sum += descend(number % 20);
            }
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        int rounds = Integer.parseInt(arguments[0]);
        Busy[] threads = {new Busy(rounds), new Busy(rounds / 2)};
        for (Busy thread : threads) {
            thread.start();
        }
        System.gc();
        for (Busy thread : threads) {
            thread.join();
            System.out.println(thread.sum);
        }
        System.err.println("finished");
    }
}

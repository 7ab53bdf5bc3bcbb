import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.stream.Collectors;

/**
 * The measures of measures.rs, for ThreadPoolExecutor.
 *
 * <p>Arguments: capacity, the producer's CPU, the worker's CPU. Each line of input is "measure queue
 * span period", with times in nanoseconds, and is answered by one line of numbers.
 */
public class Jdk {
    /** The worker's count and checksum, in the middle of an array that pads them. */
    static final AtomicLongArray TALLY = new AtomicLongArray(64);
    static final int COUNT = 32, SUM = 33;

    /** Tells the producer to retry, at a fraction of the cost of AbortPolicy's exception. */
    static final class Refusal implements RejectedExecutionHandler {
        final boolean[] padded = new boolean[256];

        public void rejectedExecution(Runnable task, ThreadPoolExecutor pool) {
            padded[128] = true;
        }

        boolean happened() {
            if (!padded[128]) return false;
            padded[128] = false;
            return true;
        }
    }

    final ThreadPoolExecutor pool;
    final Refusal refusal = new Refusal();
    final Set<String> warm = new HashSet<>();

    Jdk(BlockingQueue<Runnable> queue, String cpu) throws Exception {
        pool = new ThreadPoolExecutor(1, 1, 0, TimeUnit.SECONDS, queue, refusal);
        pool.submit(() -> pin(cpu)).get();
    }

    public static void main(String[] args) {
        try {
            int capacity = Integer.parseInt(args[0]);
            var pools = Map.of(
                    "array", new Jdk(new ArrayBlockingQueue<>(capacity), args[2]),
                    "linked", new Jdk(new LinkedBlockingQueue<>(capacity), args[2]));
            pin(args[1]);
            var input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                long span = Long.parseLong(words[2]), period = Long.parseLong(words[3]);
                var reply = Arrays.stream(pools.get(words[1]).warmed(words[0], span, period));
                System.out.println(reply.mapToObj(Long::toString).collect(Collectors.joining(" ")));
            }
            System.exit(0);
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    static Void pin(String cpu) throws Exception {
        String thread = Files.readSymbolicLink(Path.of("/proc/thread-self")).getFileName().toString();
        if (new ProcessBuilder("taskset", "-pc", cpu, thread).start().waitFor() != 0) {
            throw new IllegalStateException("cannot pin a thread to CPU " + cpu);
        }
        return null;
    }

    long[] warmed(String measure, long span, long period) throws Exception {
        if (warm.add(measure + period)) {
            // Tasks come fast enough for the optimising compiler to start, and it gets time to end.
            for (int pass = 0; pass < 15; pass++) {
                run(measure, span, Math.min(period, 10_000));
                TimeUnit.NANOSECONDS.sleep(span / 2);
            }
        }
        run(measure, Math.max(span / 10, period), period);
        return run(measure, span, period);
    }

    long[] run(String measure, long span, long period) throws Exception {
        TALLY.set(COUNT, 0);
        TALLY.set(SUM, 0);
        return switch (measure) {
            case "throughput" -> throughput(span);
            case "refused" -> refused(span);
            case "hand-off" -> paced((int) (span / period), period, false);
            case "open-loop" -> paced((int) (span / period), period, true);
            case "clock" -> clock();
            default -> throw new IllegalArgumentException("no measure is called " + measure);
        };
    }

    static void tally(long value) {
        TALLY.setPlain(SUM, TALLY.getPlain(SUM) + value);
        TALLY.setRelease(COUNT, TALLY.getPlain(COUNT) + 1);
    }

    static void settle(long count, long sum) {
        while (TALLY.getAcquire(COUNT) < count) Thread.yield();
        if (TALLY.get(COUNT) != count || TALLY.get(SUM) != sum) {
            throw new IllegalStateException("the tasks that ran are not the " + count + " sent");
        }
    }

    void put(Runnable task) {
        do pool.execute(task); while (refusal.happened());
    }

    /** Returns the tasks run and the nanoseconds taken. */
    long[] throughput(long span) {
        long start = System.nanoTime(), count = 0;
        do {
            flood(count, count + 1024);
            count += 1024;
        } while (System.nanoTime() - start < span);
        settle(count, count * (count - 1) / 2);
        return new long[] {count, System.nanoTime() - start};
    }

    void flood(long from, long to) {
        for (long value = from; value < to; value++) {
            long a = value, b = value, c = value;
            put(() -> tally(a | b | c));
        }
    }

    /** Returns the tasks refused and the nanoseconds taken. */
    long[] refused(long span) throws Exception {
        var held = new CountDownLatch(1);
        var release = new Semaphore(0);
        put(() -> {
            held.countDown();
            release.acquireUninterruptibly();
        });
        held.await();
        Runnable task = () -> tally(1);
        int queued = pool.getQueue().remainingCapacity();
        for (int i = 0; i < queued; i++) put(task);

        pool.setRejectedExecutionHandler(new ThreadPoolExecutor.AbortPolicy());
        long start = System.nanoTime(), count = 0;
        do count += refuse(task); while (System.nanoTime() - start < span);
        long time = System.nanoTime() - start;
        pool.setRejectedExecutionHandler(refusal);
        release.release();
        settle(queued, queued);
        return new long[] {count, time};
    }

    int refuse(Runnable task) {
        int count = 0;
        for (int i = 0; i < 64; i++) {
            try {
                pool.execute(task);
            } catch (RejectedExecutionException expected) {
                count++;
            }
        }
        return count;
    }

    /** Returns how long each task took to start, from when it was due or else submitted. */
    long[] paced(int count, long period, boolean fromDue) {
        long[] ages = new long[count];
        long stamp = System.nanoTime(), sum = 0;
        for (int i = 0; i < count; i++) {
            stamp = sendAt(stamp + period, fromDue, ages, i);
            sum += stamp;
        }
        settle(count, sum);
        return ages;
    }

    long sendAt(long due, boolean fromDue, long[] ages, int index) {
        long now;
        do now = System.nanoTime(); while (now - due < 0);
        long stamp = fromDue ? due : now;
        put(() -> {
            ages[index] = System.nanoTime() - stamp;
            tally(stamp);
        });
        return stamp;
    }

    /** Returns the gaps between successive readings of the clock. */
    static long[] clock() {
        long[] gaps = new long[2000];
        for (int pass = 0; pass < 20; pass++) {
            long last = System.nanoTime();
            for (int i = 0; i < gaps.length; i++) {
                long now = System.nanoTime();
                gaps[i] = now - last;
                last = now;
            }
        }
        return gaps;
    }
}

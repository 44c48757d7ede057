import io.tidegate.Gate;
import io.tidegate.Policy;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.LongAdder;

/**
 * Times the gate beside a fair semaphore. The argument is {@code free}, {@code executor} or {@code
 * semaphore}, so that each has a JVM of its own, whose peak resident memory Linux reports.
 */
public class Benchmark {
    private static final int TASKS = 1_000_000;
    private static final int LIMIT = 1000;

    private Benchmark() {}

    public static void main(String[] arguments) throws Exception {
        var gate = Gate.builder("benchmark").limit(LIMIT).policy(Policy.BLOCK).build();
        var semaphore = new Semaphore(LIMIT, true);
        if (arguments[0].equals("free")) {
            timeFree("gate", () -> {
                gate.acquire().close();
                return null;
            });
            timeFree("semaphore", () -> {
                semaphore.acquire();
                semaphore.release();
                return null;
            });
            return;
        }
        var done = new LongAdder();
        Callable<Void> work = () -> {
            Thread.sleep(5);
            done.increment();
            return null;
        };
        Callable<Void> workUnderSemaphore = () -> {
            semaphore.acquire();
            try {
                return work.call();
            } finally {
                semaphore.release();
            }
        };
        boolean isGated = arguments[0].equals("executor");
        long start = System.nanoTime();
        try (var executor = isGated ? gate.executor() : Executors.newVirtualThreadPerTaskExecutor()) {
            for (int i = 0; i < TASKS; i++) {
                executor.submit(isGated ? work : workUnderSemaphore);
            }
        }
        double seconds = (System.nanoTime() - start) / 1e9;
        var status = Files.readAllLines(Path.of("/proc/self/status"));
        var peak = status.stream().filter(line -> line.startsWith("VmHWM")).findFirst().orElseThrow();
        System.out.printf("%s: %d tasks in %.1f s, %s%n", arguments[0], done.sum(), seconds, peak);
    }

    private static void timeFree(String name, Callable<Void> acquireAndRelease) throws Exception {
        long best = Long.MAX_VALUE;
        for (int round = 0; round < 7; round++) {
            long start = System.nanoTime();
            for (int i = 0; i < TASKS; i++) {
                acquireAndRelease.call();
            }
            best = Math.min(best, System.nanoTime() - start);
        }
        System.out.printf("free %s: %d ns%n", name, best / TASKS);
    }
}

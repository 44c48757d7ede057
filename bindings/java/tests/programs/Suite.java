import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Modifier;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;

/** Runs each public method of the class that its argument names, as a test. */
public class Suite {
    public static void main(String[] arguments) throws Exception {
        var tests = Class.forName(arguments[0]);
        int passed = 0;
        for (var test : tests.getDeclaredMethods()) {
            if (Modifier.isPublic(test.getModifiers()) && !Modifier.isStatic(test.getModifiers())) {
                System.out.println(test.getName());
                var thread = Thread.currentThread();
                var watchdog = Thread.ofPlatform().daemon().start(() -> failIfStuck(thread));
                try {
                    test.invoke(tests.getDeclaredConstructor().newInstance());
                } catch (InvocationTargetException failure) {
                    failure.getCause().printStackTrace();
                    System.exit(1);
                }
                watchdog.interrupt();
                passed++;
            }
        }
        check(passed > 0);
    }

    private static void failIfStuck(Thread test) {
        try {
            Thread.sleep(180_000);
        } catch (InterruptedException passed) {
            return;
        }
        var stuck = new AssertionError("stuck");
        stuck.setStackTrace(test.getStackTrace());
        stuck.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    static void check(boolean condition) {
        same(true, condition);
    }

    static void same(long expected, long actual) {
        same((Object) expected, (Object) actual);
    }

    static void same(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError("expected " + expected + ", but got " + actual);
        }
    }

    static <T extends Throwable> T thrown(Class<T> type, Callable<?> code) {
        try {
            code.call();
        } catch (Exception error) {
            if (type.isInstance(error)) {
                return type.cast(error);
            }
            throw new AssertionError("expected " + type, error);
        }
        throw new AssertionError("expected " + type);
    }

    static void until(BooleanSupplier condition) throws InterruptedException {
        while (!condition.getAsBoolean()) {
            Thread.sleep(1);
        }
    }

    /** Counts its own callers, and keeps them until it is opened. An interrupt does not stop it. */
    static final class Tool {
        final AtomicInteger running = new AtomicInteger();
        final AtomicInteger peak = new AtomicInteger();
        final AtomicInteger calls = new AtomicInteger();
        private final CountDownLatch open = new CountDownLatch(1);

        int call() {
            peak.accumulateAndGet(running.incrementAndGet(), Math::max);
            while (open.getCount() > 0) {
                try {
                    open.await();
                } catch (InterruptedException ignored) {
                    // It stands for a dependency that goes on working.
                }
            }
            Thread.yield();
            running.decrementAndGet();
            return calls.incrementAndGet();
        }

        void awaitRunning(int count) throws InterruptedException {
            until(() -> running.get() >= count);
        }

        void open() {
            open.countDown();
        }
    }
}

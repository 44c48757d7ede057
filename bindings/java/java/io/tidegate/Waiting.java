package io.tidegate;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/** Waiting for a gate's answer. A thread parks in Java, so a virtual one frees its carrier. */
final class Waiting {
    private static final Map<Long, Thread> THREADS = new ConcurrentHashMap<>();
    private static final CountDownLatch FIRST_WAITER = new CountDownLatch(1);

    private Waiting() {}

    /** Starts the thread that passes on the wakes which no release has returned. */
    static void startWaker() {
        Thread.ofPlatform().daemon().name("tidegate-waker").inheritInheritableThreadLocals(false).start(() -> {
            // A thread in native code delays the JVM's exit by 0.3 s, so it goes there only when needed.
            while (FIRST_WAITER.getCount() > 0) {
                try {
                    FIRST_WAITER.await();
                } catch (InterruptedException ignored) {
                    // Later waiters depend on this thread, so it does not end.
                }
            }
            while (true) {
                wake(Native.nextWoken());
            }
        });
    }

    static void wake(long threadId) {
        if (threadId != 0) {
            LockSupport.unpark(THREADS.get(threadId));
        }
    }

    static boolean isWaiter(long turn) {
        return (turn & Native.WAITER) != 0;
    }

    /** Takes an answer of the gate, and gives the admitted call or throws the rejection. */
    static Hold admitted(long answer) {
        if ((answer & Native.REFUSAL) != 0) {
            throw RejectedException.parse(Native.takeRefusal(answer));
        }
        return new Hold(answer);
    }

    /** Takes what joining gave, and waits if it must. Whoever sets {@code isShutDown} unparks. */
    static Hold await(long turn, BooleanSupplier isShutDown) throws InterruptedException {
        if (!isWaiter(turn)) {
            return admitted(turn);
        }
        var thread = Thread.currentThread();
        try {
            FIRST_WAITER.countDown();
            THREADS.put(thread.threadId(), thread);
            while (true) {
                if (Thread.interrupted()) {
                    throw new InterruptedException();
                }
                if (isShutDown.getAsBoolean()) {
                    throw new RejectedExecutionException("the executor has been shut down");
                }
                long answer = Native.poll(turn, thread.threadId());
                if (answer != 0) {
                    return admitted(answer);
                }
                LockSupport.park(Gate.class);
            }
        } finally {
            Native.leave(turn);
            THREADS.remove(thread.threadId());
        }
    }
}

package io.tidegate;

import java.lang.ref.Reference;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.LongConsumer;

/**
 * Decides which calls to a dependency run, which wait and which are refused.
 *
 * <p>Make one for each dependency, and share it among all threads. A refusal is a {@link
 * RejectedException}. A virtual thread that waits here does not pin its carrier.
 */
public final class Gate implements AutoCloseable {
    /** Freed only when this object is unreachable, so each use is followed by a reachability fence. */
    final long handle;

    private final String name;
    /** Kept so that the outer gate stays shared while this one is in use. */
    private final Gate outer;
    private final Request plain = new Request(this);
    private final AtomicReference<Runnable> unregister = new AtomicReference<>();

    Gate(String name, long handle, Gate outer) {
        this.name = name;
        this.handle = handle;
        this.outer = outer;
        Native.CLEANER.register(this, () -> Native.free(handle));
    }

    /**
     * Starts describing a gate.
     *
     * @param name what rejections, stats and stores call it
     * @return a builder
     */
    public static Builder builder(String name) {
        return new Builder(name);
    }

    /** {@return the gate's name} */
    public String name() {
        return name;
    }

    /**
     * Takes a permit, waiting for one as the policy allows.
     *
     * @return the permit, which must be closed
     * @throws RejectedException if the call is refused
     * @throws InterruptedException if the thread is interrupted, and the call has then left the queue
     */
    public Permit acquire() throws InterruptedException {
        return plain.acquire();
    }

    /**
     * Takes a permit if one can be had now without passing anyone who is waiting for it.
     *
     * @return the permit, which must be closed
     * @throws RejectedException saying what stood in the way
     */
    public Permit tryAcquire() {
        return plain.tryAcquire();
    }

    /** {@return a call that can be given a key, weight, cost, priority or timeout} */
    public Request request() {
        return plain;
    }

    /**
     * Makes an executor whose tasks are admitted first, and then each get a virtual thread.
     *
     * <p>The thread that submits a task waits for its admission, and gets any {@link
     * RejectedException}. A task keeps its slot until it has ended, even if its future is cancelled.
     * Closing the executor waits for its tasks, and leaves the gate open.
     *
     * @return a new executor
     */
    public ExecutorService executor() {
        return plain.executor();
    }

    /**
     * Runs {@code work} on each item, on a virtual thread that starts once the item is admitted.
     *
     * <p>One item at a time waits in the queue, past the policy's longest wait if need be. When the
     * time is up, running calls are abandoned, and keep their slots until they end.
     *
     * @param <T> the items' type
     * @param <R> the results' type
     * @param items the items, all of which are read
     * @param work what to do with each
     * @param timeout the time for the whole
     * @return what became of each item
     * @throws InterruptedException if the thread is interrupted, and running calls are then abandoned
     */
    public <T, R> Report<T, R> fanOut(Iterable<? extends T> items, Work<? super T, ? extends R> work,
            Duration timeout) throws InterruptedException {
        return plain.fanOut(items, work, timeout);
    }

    /**
     * Changes the limit. Running calls keep their permits.
     *
     * @param limit the new limit, or an adaptive gate's new maximum
     */
    public void setLimit(int limit) {
        Request.notNegative("limit", limit);
        use(gate -> Native.setLimit(gate, limit));
    }

    /**
     * Admits nobody for a time, as a 429 asks. A longer pause already in force is kept.
     *
     * @param length how long
     */
    public void pauseFor(Duration length) {
        use(gate -> Native.pause(gate, null, Native.nanos(length)));
    }

    /**
     * Pauses the calls of one key. Other keys go on.
     *
     * @param key whose calls
     * @param length how long
     */
    public void pauseKeyFor(String key, Duration length) {
        use(gate -> Native.pause(gate, Objects.requireNonNull(key, "key"), Native.nanos(length)));
    }

    /** {@return the gate's figures, all from one instant} */
    public Stats stats() {
        try {
            return Stats.parse(name, Native.stats(handle));
        } finally {
            Reference.reachabilityFence(this);
        }
    }

    /**
     * Refuses all waiters and newcomers from now on, here and in the gates within this one. Running
     * calls keep their permits. With Redis, it takes a round trip to give idle slots back.
     */
    @Override
    public void close() {
        use(Native::close);
        giveBack();
        var once = unregister.getAndSet(null);
        if (once != null) {
            once.run();
        }
    }

    @Override
    public String toString() {
        return "Gate[" + name + (outer == null ? "" : " within " + outer.name) + "]";
    }

    void giveBack() {
        use(Native::giveBack);
    }

    void register() {
        try {
            unregister.set(new GateBean(this).register());
        } catch (RuntimeException error) {
            close();
            throw error;
        }
    }

    private void use(LongConsumer call) {
        try {
            call.accept(handle);
        } finally {
            Reference.reachabilityFence(this);
        }
    }
}

package io.tidegate;

import java.lang.ref.Reference;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.ExecutorService;

/** A call, described before it asks for a permit. It is immutable, and can be used many times. */
public final class Request {
    private final Gate gate;
    private final String key;
    private final int weight;
    private final int priority;
    private final long cost;
    private final long bytes;
    private final long timeout;
    private final long maxWait;

    Request(Gate gate) {
        this(gate, null, 1, 0, 0, 0, Native.NONE, Native.NONE);
    }

    private Request(Gate gate, String key, int weight, int priority, long cost, long bytes,
            long timeout, long maxWait) {
        this.gate = gate;
        this.key = key;
        this.weight = weight;
        this.priority = priority;
        this.cost = cost;
        this.bytes = bytes;
        this.timeout = timeout;
        this.maxWait = maxWait;
    }

    /**
     * Says whose call it is. Waiting keys get equal parts of whatever is scarce.
     *
     * @param key a tenant, host or tool
     * @return the changed request
     */
    public Request key(String key) {
        String checked = Objects.requireNonNull(key, "key");
        return new Request(gate, checked, weight, priority, cost, bytes, timeout, maxWait);
    }

    /**
     * Sets the slots that it takes.
     *
     * @param weight by default 1; zero counts as 1
     * @return the changed request
     */
    public Request weight(int weight) {
        int checked = (int) notNegative("weight", weight);
        return new Request(gate, key, checked, priority, cost, bytes, timeout, maxWait);
    }

    /**
     * Sets its priority. Higher goes first, and displaces the lowest waiter from a full queue.
     *
     * @param priority by default 0
     * @return the changed request
     */
    public Request priority(int priority) {
        return new Request(gate, key, weight, priority, cost, bytes, timeout, maxWait);
    }

    /**
     * Estimates its cost against the gate's cost rate. {@link Permit#settle} corrects it.
     *
     * @param cost such as a number of tokens
     * @return the changed request
     */
    public Request cost(long cost) {
        long checked = notNegative("cost", cost);
        return new Request(gate, key, weight, priority, checked, bytes, timeout, maxWait);
    }

    /**
     * Says how much memory its input holds, which counts against {@code max_bytes}.
     *
     * @param bytes the input's size
     * @return the changed request
     */
    public Request bytes(long bytes) {
        long checked = notNegative("bytes", bytes);
        return new Request(gate, key, weight, priority, cost, checked, timeout, maxWait);
    }

    /**
     * Says when the whole call stops being of use. Behind a queue, a call that clearly cannot finish
     * by then is refused. It never lengthens the policy's wait, and does not stop running work.
     *
     * @param timeout counted from when the call reaches the gate
     * @return the changed request
     */
    public Request timeout(Duration timeout) {
        long checked = Native.nanos(timeout);
        return new Request(gate, key, weight, priority, cost, bytes, checked, maxWait);
    }

    /**
     * Shortens the policy's wait for this call.
     *
     * @param maxWait the longest wait
     * @return the changed request
     */
    public Request maxWait(Duration maxWait) {
        long checked = Native.nanos(maxWait);
        return new Request(gate, key, weight, priority, cost, bytes, timeout, checked);
    }

    /**
     * As {@link Gate#acquire}.
     *
     * @return the permit
     * @throws InterruptedException if the thread is interrupted, and the call has then left the queue
     */
    public Permit acquire() throws InterruptedException {
        return new Permit(admit(Native.WAIT), gate.name());
    }

    /**
     * As {@link Gate#tryAcquire}.
     *
     * @return the permit
     */
    public Permit tryAcquire() {
        return new Permit(Waiting.admitted(join(0, Native.TRY)), gate.name());
    }

    /**
     * As {@link Gate#executor}, with each task described by this request.
     *
     * @return a new executor
     */
    public ExecutorService executor() {
        return new GatedExecutor(this);
    }

    /**
     * As {@link Gate#fanOut}, with each item described by this request.
     *
     * @param <T> the items' type
     * @param <R> the results' type
     * @param items the items
     * @param work what to do with each
     * @param timeout the time for the whole
     * @return what became of each item
     * @throws InterruptedException if the thread is interrupted
     */
    public <T, R> Report<T, R> fanOut(Iterable<? extends T> items, Work<? super T, ? extends R> work,
            Duration timeout) throws InterruptedException {
        return new FanOut<T, R>(this, Objects.requireNonNull(work, "work"), timeout).run(items);
    }

    /** The same with a timeout of at most this. */
    Request within(long nanos) {
        long least = timeout < 0 ? nanos : Math.min(timeout, nanos);
        return new Request(gate, key, weight, priority, cost, bytes, least, maxWait);
    }

    Hold admit(int way) throws InterruptedException {
        if (Thread.interrupted()) {
            throw new InterruptedException();
        }
        return Waiting.await(join(way), () -> false);
    }

    /** Joins the gate, nested in this thread's call if it has one. The result is for {@link Waiting}. */
    long join(int way) {
        var parent = Hold.current();
        return parent == null ? join(0, way) : parent.joinAsParent(this, way);
    }

    long join(long parent, int way) {
        try {
            return Native.join(gate.handle, parent, way, key, weight, priority, cost, bytes, timeout, maxWait);
        } finally {
            Reference.reachabilityFence(gate);
        }
    }

    static long notNegative(String name, long value) {
        if (value < 0) {
            throw new IllegalArgumentException("`" + name + "` cannot be negative, but is " + value);
        }
        return value;
    }
}

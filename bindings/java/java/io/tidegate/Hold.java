package io.tidegate;

/**
 * An admitted call's slots. Its monitor guards the handle, and is never held while a thread parks.
 */
final class Hold {
    private static final ThreadLocal<Hold> CURRENT = new ThreadLocal<>();

    /** Zero once the slots have gone back. */
    private long handle;

    Hold(long handle) {
        this.handle = handle;
    }

    /** The call that this thread was started for by an executor or a fan-out, or null. */
    static Hold current() {
        return CURRENT.get();
    }

    void makeCurrent() {
        CURRENT.set(this);
    }

    /** Joins a gate as a call that this one waits for. */
    synchronized long joinAsParent(Request request, int way) {
        return request.join(handle, way);
    }

    /** Nests this call, which no other thread has yet, in the calling thread's own. */
    void nestInCurrent() {
        var parent = current();
        if (parent != null) {
            synchronized (parent) {
                Native.adopt(parent.handle, handle);
            }
        }
    }

    synchronized void settle(long cost) {
        if (handle == 0) {
            throw new IllegalStateException("the permit has been closed");
        }
        Native.settle(handle, cost);
    }

    /** Counts the call as abandoned, and returns whether the gate wants it interrupted. */
    synchronized boolean abandon() {
        return Native.abandon(handle);
    }

    /** Gives the slots back, with a signal or null. Returns false if they had gone back already. */
    boolean release(Signal signal) {
        long taken;
        synchronized (this) {
            taken = handle;
            handle = 0;
        }
        if (taken != 0) {
            Waiting.wake(Native.release(taken, signal == null ? Native.NONE : signal.ordinal()));
        }
        return taken != 0;
    }
}

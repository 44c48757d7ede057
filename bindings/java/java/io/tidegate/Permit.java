package io.tidegate;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.Objects;

/**
 * The right to run one call. Close it when the work has ended, from any thread.
 *
 * <p>One that is lost unclosed is returned when the garbage collector finds it, and a warning goes
 * to the logger {@code io.tidegate}.
 */
public final class Permit implements AutoCloseable {
    private final Hold hold;
    private final Cleaner.Cleanable ifLost;

    Permit(Hold hold, String gate) {
        this.hold = hold;
        this.ifLost = Native.CLEANER.register(this, () -> {
            if (hold.release(null)) {
                Native.warn("a permit of gate \"" + gate + "\" was never closed, and has been returned");
            }
        });
    }

    /**
     * Replaces the call's estimated {@linkplain Request#cost cost} with what it really cost.
     *
     * @param cost the real cost
     * @throws IllegalStateException if the permit has been closed
     */
    public void settle(long cost) {
        hold.settle(Request.notNegative("cost", cost));
        Reference.reachabilityFence(this);
    }

    /**
     * Closes the permit and says how the call went. An adaptive limit and a breaker learn from this.
     *
     * @param signal how it went
     */
    public void report(Signal signal) {
        end(Objects.requireNonNull(signal, "signal"));
    }

    /** Gives the slots back. Closing it again does nothing. */
    @Override
    public void close() {
        end(null);
    }

    private void end(Signal signal) {
        hold.release(signal);
        ifLost.clean();
        Reference.reachabilityFence(this);
    }
}

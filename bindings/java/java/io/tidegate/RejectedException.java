package io.tidegate;

import java.time.Duration;
import java.util.Locale;
import java.util.Optional;
import java.util.concurrent.RejectedExecutionException;

/** A gate refused a call, which therefore did not run. */
public final class RejectedException extends RejectedExecutionException {
    private static final long serialVersionUID = 1;

    private final Reason reason;
    private final long retryAfterMillis;
    private final long limit;
    private final String scope;
    private final String gate;

    private RejectedException(String[] lines) {
        super(lines[0]);
        reason = Reason.valueOf(lines[1].toUpperCase(Locale.ROOT));
        retryAfterMillis = Long.parseLong(lines[2]);
        limit = Long.parseLong(lines[3]);
        scope = lines[4];
        gate = lines[5];
    }

    /** The gate's name comes last, since it alone may hold a line break. */
    static RejectedException parse(String refusal) {
        return new RejectedException(refusal.split("\n", 6));
    }

    /** {@return why the call was refused} */
    public Reason reason() {
        return reason;
    }

    /** {@return when to try again, or nothing if that would not help} */
    public Optional<Duration> retryAfter() {
        return retryAfterMillis == 0 ? Optional.empty() : Optional.of(Duration.ofMillis(retryAfterMillis));
    }

    /** {@return the name of the gate that refused it, which may be one that the gate asked is within} */
    public String gate() {
        return gate;
    }

    /** {@return that gate's limit} */
    public long limit() {
        return limit;
    }

    /** {@return what the limit holds over: {@code process}, {@code host} or {@code deployment}} */
    public String scope() {
        return scope;
    }
}

package io.tidegate;

import java.util.Map;

/** A gate's {@link Stats} over JMX. See {@link Builder#jmx}. */
public interface GateMXBean {
    /** {@return the weight that may run at once} */
    long getLimit();

    /** {@return the slots that are free} */
    long getAvailable();

    /** {@return the weight that is running} */
    long getInFlight();

    /** {@return the most weight that has run at once} */
    long getPeak();

    /** {@return the calls that are waiting} */
    long getQueued();

    /** {@return the calls that were admitted} */
    long getAdmitted();

    /** {@return the calls that were refused} */
    long getRejected();

    /** {@return the waiters that stopped waiting} */
    long getLeft();

    /** {@return the calls whose callers left while they ran} */
    long getAbandoned();

    /** {@return the calls that were refused, by reason} */
    Map<Reason, Long> getRejectedByReason();

    /** {@return the 99th percentile of the admitted calls' waits, in milliseconds} */
    long getQueueDelayP99Millis();
}

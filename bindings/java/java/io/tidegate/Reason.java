package io.tidegate;

/** Why a call was refused. */
public enum Reason {
    /** Every slot is in use. */
    FULL,
    /** The queue is full. */
    QUEUE_FULL,
    /** Its turn did not come within the longest wait. */
    TIMEOUT,
    /** It cannot finish before its deadline. */
    DEADLINE,
    /** The rate is used up. */
    RATE_LIMITED,
    /** Calls are paused. */
    PAUSED,
    /** Its key is at its own limit. */
    KEY_LIMIT,
    /** Other calls hold all the bytes allowed. */
    BYTES,
    /** Another call took its place in the full queue. */
    DISPLACED,
    /** It is too large ever to fit. */
    TOO_LARGE,
    /** Every slot is held by a task that is itself waiting at this gate. */
    NESTED,
    /** The gate is closed. */
    CLOSED,
    /** The shared store is unreachable. */
    STORE_UNAVAILABLE,
    /** The dependency is down. */
    UNAVAILABLE
}

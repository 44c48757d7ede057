package io.tidegate;

/** What happens to a call that cannot start at once. */
public enum Policy {
    /** It is refused. */
    SHED,
    /** It waits for up to {@link Builder#maxWait}, in a bounded queue. This is the default. */
    TIMEOUT,
    /** It waits for as long as it takes. */
    BLOCK
}

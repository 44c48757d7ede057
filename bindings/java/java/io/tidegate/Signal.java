package io.tidegate;

/** How a call went. */
public enum Signal {
    // The native library knows these by their order.

    /** The dependency did the work. */
    SUCCESS,
    /** The dependency said that it has too much to do: a 429 or 503, say. */
    OVERLOADED,
    /** The call failed, and did not say why. */
    FAILED,
    /** The dependency refused the connection, lost it, or stopped answering. It trips a breaker. */
    UNREACHABLE,
    /** The dependency answered that the call itself was wrong: a 400 or 404, say. */
    INVALID
}

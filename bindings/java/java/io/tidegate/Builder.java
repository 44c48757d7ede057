package io.tidegate;

import java.lang.ref.Reference;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;

/** A gate's settings. Only the limit is required, unless there is a rate. */
public final class Builder {
    private final String name;
    private final Map<String, String> settings = new LinkedHashMap<>();
    private Gate outer;
    private boolean jmx;

    Builder(String name) {
        this.name = Objects.requireNonNull(name, "name");
    }

    /**
     * Gives any setting of a gate or its store, with the name and value that the config file has.
     *
     * @param setting such as {@code key_rate} or {@code lease}
     * @param value such as {@code 50/s} or {@code 10s}
     * @return this builder
     */
    public Builder set(String setting, String value) {
        Objects.requireNonNull(setting, "setting");
        if ((setting + Objects.requireNonNull(value, setting)).indexOf('\0') >= 0) {
            throw new IllegalArgumentException("`" + setting + "` cannot hold a NUL character");
        }
        settings.put(setting, value);
        return this;
    }

    /**
     * Sets the weight that may run at once.
     *
     * @param limit the limit
     * @return this builder
     */
    public Builder limit(int limit) {
        return set("limit", Integer.toString(limit));
    }

    /**
     * Sets the limit from text, which can ask for an adaptive one.
     *
     * @param limit such as {@code 8}, {@code auto} or {@code auto:2-64}
     * @return this builder
     */
    public Builder limit(String limit) {
        return set("limit", limit);
    }

    /**
     * Says what happens to a call that cannot start at once.
     *
     * @param policy by default {@link Policy#TIMEOUT}
     * @return this builder
     */
    public Builder policy(Policy policy) {
        return set("policy", policy.name());
    }

    /**
     * Sets the longest wait under {@link Policy#TIMEOUT}.
     *
     * @param maxWait by default 30 s, or more if calls are long
     * @return this builder
     */
    public Builder maxWait(Duration maxWait) {
        return set("max_wait", Native.nanos(maxWait) + "ns");
    }

    /**
     * Bounds the queue.
     *
     * @param waiters by default 1,024, or no bound under {@link Policy#BLOCK}
     * @return this builder
     */
    public Builder queue(int waiters) {
        return set("queue", Integer.toString(waiters));
    }

    /**
     * Limits how often calls start.
     *
     * @param rate such as {@code 50/s}
     * @return this builder
     */
    public Builder rate(String rate) {
        return set("rate", rate);
    }

    /**
     * Limits the {@linkplain Request#cost cost} of the calls that start in a period.
     *
     * @param rate such as {@code 90k/min}
     * @return this builder
     */
    public Builder costRate(String rate) {
        return set("cost_rate", rate);
    }

    /**
     * Sets the weight that one {@linkplain Request#key key} may run at once.
     *
     * @param limit each key's limit
     * @return this builder
     */
    public Builder keyLimit(int limit) {
        return set("key_limit", Integer.toString(limit));
    }

    /**
     * Holds the limit and rates over all gates of this name that use one Redis or Valkey.
     *
     * @param url such as {@code redis://localhost}
     * @return this builder
     */
    public Builder redis(String url) {
        return set("redis", url);
    }

    /**
     * Holds the limit and rates over all gates of this name in this user's processes on this machine.
     *
     * @return this builder
     */
    public Builder hostWide() {
        return set("host_wide", "true");
    }

    /**
     * Has each call take a slot of another gate too, in the same step.
     *
     * @param outer the other gate
     * @return this builder
     */
    public Builder within(Gate outer) {
        this.outer = Objects.requireNonNull(outer, "within");
        return this;
    }

    /**
     * Registers a {@link GateMXBean} as {@code io.tidegate:type=Gate,name="NAME"} until the gate is closed.
     *
     * @return this builder
     */
    public Builder jmx() {
        jmx = true;
        return this;
    }

    /**
     * Builds the gate.
     *
     * @return the gate
     * @throws IllegalArgumentException naming the setting that is unknown, wrong or at odds with another
     */
    public Gate build() {
        var text = new StringBuilder();
        settings.forEach((setting, value) -> text.append(setting + '\0' + value + '\0'));
        long handle;
        try {
            handle = Native.open(name, text.toString(), outer == null ? 0 : outer.handle);
        } finally {
            Reference.reachabilityFence(outer);
        }
        if ((handle & Native.REFUSAL) != 0) {
            throw new IllegalArgumentException(Native.takeRefusal(handle));
        }
        var gate = new Gate(name, handle, outer);
        if (settings.containsKey("redis") || settings.containsKey("host_wide")) {
            SharedGates.add(gate);
        }
        if (jmx) {
            gate.register();
        }
        return gate;
    }
}

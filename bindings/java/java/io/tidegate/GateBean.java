package io.tidegate;

import java.lang.management.ManagementFactory;
import java.util.Map;
import javax.management.JMException;
import javax.management.ObjectName;

/** A gate in the platform's MBean server. */
record GateBean(Gate gate) implements GateMXBean {
    /** Registers it, and returns what unregisters it. */
    Runnable register() {
        var server = ManagementFactory.getPlatformMBeanServer();
        try {
            var name = new ObjectName("io.tidegate:type=Gate,name=" + ObjectName.quote(gate.name()));
            server.registerMBean(this, name);
            return () -> {
                try {
                    server.unregisterMBean(name);
                } catch (JMException error) {
                    Native.warn("cannot unregister " + name + ": " + error);
                }
            };
        } catch (JMException error) {
            throw new IllegalArgumentException("`jmx`: cannot register the gate: " + error, error);
        }
    }

    @Override
    public long getLimit() {
        return gate.stats().limit();
    }

    @Override
    public long getAvailable() {
        return gate.stats().available();
    }

    @Override
    public long getInFlight() {
        return gate.stats().inFlight();
    }

    @Override
    public long getPeak() {
        return gate.stats().peak();
    }

    @Override
    public long getQueued() {
        return gate.stats().queued();
    }

    @Override
    public long getAdmitted() {
        return gate.stats().admitted();
    }

    @Override
    public long getRejected() {
        return gate.stats().rejected();
    }

    @Override
    public long getLeft() {
        return gate.stats().left();
    }

    @Override
    public long getAbandoned() {
        return gate.stats().abandoned();
    }

    @Override
    public Map<Reason, Long> getRejectedByReason() {
        return gate.stats().rejectedByReason();
    }

    @Override
    public long getQueueDelayP99Millis() {
        return gate.stats().queueDelayP99().toMillis();
    }
}

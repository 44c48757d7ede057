package io.tidegate;

import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.WeakHashMap;

/** What gates with a store need: its warnings logged, and idle slots given back at exit. */
final class SharedGates {
    private static final Set<Gate> GATES = Collections.newSetFromMap(new WeakHashMap<>());

    static {
        Thread.ofPlatform().daemon().name("tidegate-warnings").start(() -> {
            while (true) {
                Native.warn(Native.nextWarning());
            }
        });
        try {
            Runtime.getRuntime().addShutdownHook(new Thread(() -> all().forEach(Gate::giveBack)));
        } catch (IllegalStateException alreadyExiting) {
            // The slots then lapse with their lease.
        }
    }

    private SharedGates() {}

    static synchronized void add(Gate gate) {
        GATES.add(gate);
    }

    private static synchronized List<Gate> all() {
        return List.copyOf(GATES);
    }
}

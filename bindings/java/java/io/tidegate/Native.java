package io.tidegate;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.ref.Cleaner;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Locale;
import java.util.concurrent.TimeUnit;

/**
 * The native library, in which every decision is made.
 *
 * <p>A handle is an address. It must be freed once, not be used afterwards and, unless it is a
 * gate's, be used by one thread at a time. {@link Gate}, {@link Hold} and {@link Waiting} see to it.
 */
final class Native {
    /** The low bits of a handle, which are zero for a gate or an admitted call. */
    static final long WAITER = 1, REFUSAL = 2;

    /** The ways to join a gate: as the policy allows, with no wait, or as an item of a batch. */
    static final int WAIT = 0, TRY = 1, PATIENT = 2;

    /** In place of a time or a signal. */
    static final int NONE = -1;

    static final Cleaner CLEANER = Cleaner.create();

    static {
        load();
        // This thread also keeps the library from being unloaded under the library's own threads.
        Waiting.startWaker();
    }

    private Native() {}

    @SuppressWarnings("restricted")
    private static void load() {
        var system = System.getProperty("os.name").toLowerCase(Locale.ROOT).split(" ")[0];
        var platform = system + "-" + System.getProperty("os.arch");
        var name = System.mapLibraryName("tidegate_java");
        try (var library = Native.class.getResourceAsStream("native/" + platform + "/" + name)) {
            if (library == null) {
                throw new UnsatisfiedLinkError("this Tidegate jar has no native library for "
                        + platform + ": run scripts/build-jar on that platform");
            }
            Path copy = Files.createTempFile("tidegate", name).toAbsolutePath();
            try {
                try (var out = Files.newOutputStream(copy)) {
                    library.transferTo(out);
                }
                System.load(copy.toString());
            } finally {
                copy.toFile().delete();
            }
        } catch (IOException error) {
            throw new UncheckedIOException("cannot unpack Tidegate's library in java.io.tmpdir", error);
        }
    }

    static void warn(String message) {
        System.getLogger("io.tidegate").log(System.Logger.Level.WARNING, message);
    }

    /** A time as the library takes it: none is negative, and the longest is 292 years. */
    static long nanos(Duration time) {
        return Math.max(0, TimeUnit.NANOSECONDS.convert(time));
    }

    static native long open(String name, String settings, long within);

    static native void free(long gate);

    static native void close(long gate);

    static native void giveBack(long gate);

    static native void setLimit(long gate, int limit);

    static native void pause(long gate, String key, long nanos);

    static native String stats(long gate);

    static native long join(long gate, long parent, int way, String key, int weight, int priority,
            long cost, long bytes, long timeout, long maxWait);

    static native long poll(long waiter, long thread);

    static native void leave(long waiter);

    static native void adopt(long parent, long child);

    static native void settle(long call, long cost);

    static native boolean abandon(long call);

    static native long release(long call, int signal);

    static native String takeRefusal(long refusal);

    static native long nextWoken();

    static native String nextWarning();
}

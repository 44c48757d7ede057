import io.tidegate.*;
import java.nio.file.Files;
import java.util.concurrent.Executors;
import jdk.jfr.Recording;
import jdk.jfr.consumer.RecordingFile;

/** Run with one carrier thread. */
@SuppressWarnings("try")
public class OneCarrier extends Suite {
    public void tenThousandWaitersProgressWithNoPinning() throws Exception {
        var gate = Gate.builder("tools").limit(8).policy(Policy.BLOCK).build();
        var tool = new Tool();
        var file = Files.createTempFile("pinning", ".jfr");
        try (var recording = new Recording()) {
            recording.enable("jdk.VirtualThreadPinned").withoutThreshold();
            recording.enable("jdk.VirtualThreadEnd");
            recording.start();
            try (var threads = Executors.newVirtualThreadPerTaskExecutor()) {
                for (int i = 0; i < 10_008; i++) {
                    threads.submit(() -> {
                        try (var permit = gate.acquire()) {
                            return tool.call();
                        }
                    });
                }
                until(() -> gate.stats().queued() == 10_000);
                tool.open();
            }
            recording.dump(file);
        }
        var events = RecordingFile.readAllEvents(file).stream().map(it -> it.getEventType().getName()).toList();
        Files.delete(file);
        check(events.contains("jdk.VirtualThreadEnd") && !events.contains("jdk.VirtualThreadPinned"));
        same(10_008, tool.calls.get());
        same(8, tool.peak.get());
    }
}

package io.tidegate;

import java.time.Duration;
import java.util.Collections;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.function.ToLongFunction;

/**
 * A gate's figures at one instant. They include the calls of the gates within it.
 *
 * @param name the gate's name
 * @param scope what the limit holds over: {@code process}, {@code host} or {@code deployment}
 * @param limit the weight that may run at once
 * @param available the slots that are free; with Redis, of those leased to this process
 * @param inFlight the weight that is running
 * @param peak the most weight that has run at once
 * @param queued the calls that are waiting
 * @param bytes the bytes that waiting and running calls hold
 * @param admitted the calls that were admitted
 * @param rejected the calls that were refused
 * @param rejectedByReason the same, for each reason that has occurred
 * @param left the waiters that stopped waiting
 * @param abandoned the calls whose callers left while they ran
 * @param pausedFor what is left of a pause of the whole gate
 * @param queueDelayP99 the 99th percentile of the admitted calls' waits
 * @param holdTimeP99 the 99th percentile of the time for which permits were held
 * @param unavailable whether the breaker has tripped
 * @param closed whether the gate is closed
 */
public record Stats(String name, String scope, long limit, long available, long inFlight, long peak,
        long queued, long bytes, long admitted, long rejected, Map<Reason, Long> rejectedByReason,
        long left, long abandoned, Duration pausedFor, Duration queueDelayP99, Duration holdTimeP99,
        boolean unavailable, boolean closed) {

    static Stats parse(String name, String lines) {
        var fields = new HashMap<String, String>();
        var reasons = new EnumMap<Reason, Long>(Reason.class);
        lines.lines().map(line -> line.split("=")).forEach(pair -> fields.put(pair[0], pair[1]));
        for (var reason : Reason.values()) {
            var count = fields.get("rejected." + reason.name().toLowerCase(Locale.ROOT));
            if (count != null) {
                reasons.put(reason, Long.valueOf(count));
            }
        }
        ToLongFunction<String> number = field -> Long.parseLong(fields.get(field));
        return new Stats(name, fields.get("scope"), number.applyAsLong("limit"),
                number.applyAsLong("available"), number.applyAsLong("in_flight"),
                number.applyAsLong("peak"), number.applyAsLong("queued"), number.applyAsLong("bytes"),
                number.applyAsLong("admitted"), number.applyAsLong("rejected"),
                Collections.unmodifiableMap(reasons), number.applyAsLong("left"),
                number.applyAsLong("abandoned"), Duration.ofNanos(number.applyAsLong("paused_for")),
                Duration.ofNanos(number.applyAsLong("queue_delay_p99")),
                Duration.ofNanos(number.applyAsLong("hold_time_p99")),
                number.applyAsLong("unavailable") != 0, number.applyAsLong("closed") != 0);
    }
}

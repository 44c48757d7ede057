import io.tidegate.*;
import java.io.IOException;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;

public class Tasks extends Suite {
    static final Duration LONG = Duration.ofMinutes(10);
    final Tool tool = new Tool();

    static Gate gate(int limit, Policy policy) {
        return Gate.builder("tools").limit(limit).policy(policy).build();
    }

    static List<Integer> items(int count) {
        return IntStream.range(0, count).boxed().toList();
    }

    static <T> Future<T> aside(Callable<T> code) {
        var future = new FutureTask<>(code);
        Thread.startVirtualThread(future);
        return future;
    }

    public void twelveCallsAtLimitFourUnderShed() throws Exception {
        var gate = gate(4, Policy.SHED);
        try (var executor = gate.executor()) {
            for (int i = 0; i < 12; i++) {
                if (i < 4) {
                    executor.submit(tool::call);
                } else {
                    same(Reason.FULL, thrown(RejectedException.class, () -> executor.submit(tool::call)).reason());
                }
            }
            tool.awaitRunning(4);
            tool.open();
        }
        var stats = gate.stats();
        same(List.of(4L, 8L, 4L), List.of(stats.admitted(), stats.rejected(), stats.available()));
        same(List.of(4, 4), List.of(tool.peak.get(), tool.calls.get()));
    }

    public void twoHundredAtLimitEightThoughHalfThrow() throws Exception {
        var gate = gate(8, Policy.BLOCK);
        var fanOut = aside(() -> gate.fanOut(items(200), item -> {
            tool.call();
            if (item % 2 == 1) {
                throw new IOException("odd");
            }
            return item * 10;
        }, LONG));
        tool.awaitRunning(8);
        until(() -> gate.stats().queued() == 1);
        tool.open();
        var report = fanOut.get();
        same(items(100).stream().map(i -> new Report.Done<>(2 * i, 20 * i)).toList(), report.done());
        same(100, report.failed().stream().filter(it -> it.error() instanceof IOException).count());
        same(8, tool.peak.get());
        same(8, gate.stats().available());
    }

    public void aFanOutThatRunsOutOfTimeLeavesItsCallsTheirSlots() throws Exception {
        var gate = gate(2, Policy.BLOCK);
        var report = gate.fanOut(items(10), item -> tool.call(), Duration.ofSeconds(3));
        same(List.of(0, 1), report.failed().stream().map(Report.Failed::item).toList());
        check(report.failed().get(0).error() instanceof TimeoutException);
        same(items(10).subList(2, 10), report.deferred().stream().map(Report.Deferred::item).toList());
        same(List.of(2L, 2L), List.of(gate.stats().inFlight(), gate.stats().abandoned()));
        tool.open();
        until(() -> gate.stats().available() == 2);
        same(2, tool.calls.get());
    }

    public void anInterruptedFanOutInterruptsItsCallsIfTheGateSaysSo() throws Exception {
        var gate = Gate.builder("a").limit(2).set("on_abandon", "cancel").build();
        var fanOut = aside(() -> gate.fanOut(items(10), item -> new SynchronousQueue<>().take(), LONG));
        until(() -> gate.stats().queued() == 1);
        fanOut.cancel(true);
        until(() -> gate.stats().available() == 2);
        same(List.of(2L, 1L), List.of(gate.stats().admitted(), gate.stats().left()));
    }

    public void aFanOutWaitsPastTheLongestWait() throws Exception {
        var gate = Gate.builder("a").limit(1).maxWait(Duration.ofMillis(1)).build();
        gate.pauseFor(Duration.ofMillis(200));
        same(3, gate.fanOut(items(3), item -> item, LONG).done().size());
    }

    public void aCancelledTaskKeepsItsSlotUntilItEnds() throws Exception {
        var gate = gate(1, Policy.SHED);
        try (var executor = gate.executor()) {
            var future = executor.submit(tool::call);
            tool.awaitRunning(1);
            check(future.cancel(true));
            thrown(RejectedException.class, () -> executor.submit(tool::call));
            same(1, gate.stats().abandoned());
            tool.open();
        }
        same(1, gate.stats().available());
    }

    public void theSlotIsFreeOnceTheFutureHasItsOutcome() throws Exception {
        try (var executor = gate(1, Policy.SHED).executor()) {
            for (int i = 0; i < 500; i++) {
                same(7, (int) executor.submit(() -> 7).get());
                thrown(ExecutionException.class, executor.submit(() -> Integer.parseInt("x"))::get);
            }
        }
    }

    public void shutdownSendsWaitersAwayAndRunningTasksKeepTheirSlots() throws Exception {
        var gate = gate(1, Policy.BLOCK);
        var executor = gate.executor();
        executor.execute(tool::call);
        tool.awaitRunning(1);
        var second = aside(() -> executor.submit(tool::call));
        until(() -> gate.stats().queued() == 1);
        executor.shutdownNow();
        check(thrown(ExecutionException.class, second::get).getCause() instanceof RejectedExecutionException);
        thrown(RejectedExecutionException.class, () -> executor.submit(tool::call));
        check(!executor.isTerminated() && gate.stats().inFlight() == 1);
        tool.open();
        executor.close();
        same(List.of(1, 1L), List.of(tool.calls.get(), gate.stats().available()));
    }

    public void tasksThatWaitForEachOtherAreRefusedAndDoNotDeadlock() throws Exception {
        var gate = gate(2, Policy.BLOCK);
        try (var executor = gate.executor()) {
            Callable<Reason> child = () -> thrown(RejectedException.class, gate::acquire).reason();
            same(Reason.NESTED, executor.submit(() -> executor.submit(child).get()).get());
        }
        same(2, gate.stats().available());
    }
}

import io.tidegate.*;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.logging.*;
import javax.management.ObjectName;

@SuppressWarnings("try")
public class Permits extends Suite {
    final Gate gate = Gate.builder("tools").limit(1).policy(Policy.BLOCK).build();

    public void aRejectionSaysWhyAndWhenToComeBack() throws Exception {
        var odd = Gate.builder("é\n🌊").limit(1).policy(Policy.SHED).build();
        try (var permit = odd.acquire()) {
            var rejected = thrown(RejectedException.class, odd::acquire);
            same(List.of(Reason.FULL, "é\n🌊", 1L, "process"),
                    List.of(rejected.reason(), rejected.gate(), rejected.limit(), rejected.scope()));
            check(rejected.retryAfter().isPresent() && rejected.getMessage().contains("every slot"));
            same(Optional.empty(), thrown(RejectedException.class, odd.request().weight(2)::acquire).retryAfter());
        }
        same(Map.of(Reason.FULL, 1L, Reason.TOO_LARGE, 1L), odd.stats().rejectedByReason());
    }

    public void aWrongSettingIsNamed() {
        for (var wrong : List.of("limt=4", "rate=fast", "queue=-1", "redis=ftp://a", "order=a\0b", "key_limit=0")) {
            var pair = wrong.split("=");
            var error = thrown(IllegalArgumentException.class,
                    () -> Gate.builder("a").limit(1).set(pair[0], pair[1]).build());
            check(error.getMessage().contains("`" + pair[0] + "`"));
        }
        check(thrown(IllegalArgumentException.class, Gate.builder("a")::build).getMessage().contains("`limit`"));
    }

    public void aWaitEndsAtItsBound() throws Exception {
        var brief = Gate.builder("a").limit(1).maxWait(Duration.ofMillis(20)).build();
        try (var first = gate.acquire(); var second = brief.acquire()) {
            same(Reason.TIMEOUT, thrown(RejectedException.class, brief::acquire).reason());
            var request = gate.request().timeout(Duration.ofMillis(20));
            same(Reason.DEADLINE, thrown(RejectedException.class, request::acquire).reason());
            same(Reason.FULL, thrown(RejectedException.class, gate::tryAcquire).reason());
        }
        gate.request().timeout(Duration.ofSeconds(Long.MAX_VALUE)).acquire().close();
    }

    public void anInterruptedWaiterLeavesTheQueue() throws Exception {
        try (var permit = gate.acquire()) {
            var waiter = new FutureTask<>(gate::acquire);
            var thread = Thread.startVirtualThread(waiter);
            until(() -> gate.stats().queued() == 1);
            thread.interrupt();
            check(thrown(ExecutionException.class, waiter::get).getCause() instanceof InterruptedException);
            same(List.of(0L, 1L), List.of(gate.stats().queued(), gate.stats().left()));
        }
        same(1, gate.stats().available());
    }

    public void thePeakHoldsWhileCallersTimeOutAndAreInterrupted() throws Exception {
        gate.setLimit(4);
        var tool = new Tool();
        var threads = new ArrayList<Thread>();
        for (int i = 0; i < 2000; i++) {
            var request = i % 3 == 1 ? gate.request().maxWait(Duration.ofMillis(i % 20)) : gate.request();
            threads.add(Thread.startVirtualThread(() -> {
                try (var permit = request.acquire()) {
                    tool.call();
                } catch (InterruptedException | RejectedException expected) {
                    // The gate's counts are checked below.
                }
            }));
        }
        tool.awaitRunning(4);
        tool.open();
        for (int i = 0; i < threads.size(); i += 3) {
            threads.get(i).interrupt();
        }
        for (var thread : threads) {
            thread.join();
        }
        same(4, tool.peak.get());
        same(List.of(4L, 0L), List.of(gate.stats().available(), gate.stats().queued()));
    }

    public void closingTwiceOrUsingAClosedGateIsSafe() throws Exception {
        var permit = gate.acquire();
        var waiter = new FutureTask<>(gate::acquire);
        Thread.startVirtualThread(waiter);
        until(() -> gate.stats().queued() == 1);
        gate.close();
        gate.close();
        same(Reason.CLOSED, ((RejectedException) thrown(ExecutionException.class, waiter::get).getCause()).reason());
        same(Reason.CLOSED, thrown(RejectedException.class, gate::acquire).reason());
        same(1, gate.stats().inFlight());
        permit.close();
        permit.close();
        permit.report(Signal.FAILED);
        thrown(IllegalStateException.class, Executors.callable(() -> permit.settle(1)));
        check(gate.stats().closed() && gate.stats().inFlight() == 0);
    }

    public void aLostPermitIsReturnedAndLogged() throws Exception {
        var warnings = new LinkedBlockingQueue<String>();
        var logger = Logger.getLogger("io.tidegate");
        logger.setFilter(record -> !warnings.add(record.getMessage()));
        var outlivesItsGate = Gate.builder("brief").limit(1).build().acquire();
        gate.acquire();
        until(() -> {
            System.gc();
            return !warnings.isEmpty();
        });
        check(warnings.take().contains("\"tools\" was never closed"));
        same(1, gate.stats().available());
        outlivesItsGate.close();
        logger.setFilter(null);
    }

    public void keysCostsPausesAndOuterGatesApply() throws Exception {
        var inner = Gate.builder("inner").limit(4).keyLimit(1).within(gate).build();
        gate.setLimit(2);
        try (var a = inner.request().key("a").acquire()) {
            same(Reason.KEY_LIMIT, thrown(RejectedException.class, inner.request().key("a")::tryAcquire).reason());
            try (var b = inner.request().key("b").acquire()) {
                same("tools", thrown(RejectedException.class, inner::tryAcquire).gate());
            }
        }
        inner.pauseKeyFor("a", Duration.ofHours(1));
        same(Reason.PAUSED, thrown(RejectedException.class, inner.request().key("a")::tryAcquire).reason());
        inner.pauseFor(Duration.ofMillis(20));
        inner.acquire().close();

        var large = Gate.builder("tokens").costRate("1000/h").set("cost_burst", "1000").build().request().cost(900);
        try (var first = large.acquire(); var second = large.tryAcquire()) {
            same(Reason.RATE_LIMITED, thrown(RejectedException.class, large::tryAcquire).reason());
            first.settle(10);
            second.settle(10);
            large.tryAcquire().close();
        }
    }

    public void reportsReachTheBreaker() throws Exception {
        var guarded = Gate.builder("a").limit("auto:2-8").set("breaker", "true").build();
        for (int i = 0; i < 100 && !guarded.stats().unavailable(); i++) {
            guarded.acquire().report(Signal.UNREACHABLE);
        }
        check(guarded.stats().unavailable());
    }

    public void statsAreInJmxUntilTheGateIsClosed() throws Exception {
        var server = ManagementFactory.getPlatformMBeanServer();
        var name = new ObjectName("io.tidegate:type=Gate,name=\"a,b\"");
        var builder = Gate.builder("a,b").limit(3).jmx();
        try (var listed = builder.build(); var permit = listed.acquire()) {
            thrown(RejectedException.class, listed.request().weight(4)::acquire);
            same((Object) 2L, server.getAttribute(name, "Available"));
            var bean = javax.management.JMX.newMXBeanProxy(server, name, GateMXBean.class);
            same(Map.of(Reason.TOO_LARGE, 1L), bean.getRejectedByReason());
            thrown(IllegalArgumentException.class, builder::build);
        }
        check(!server.isRegistered(name));
    }
}
